"""What the judge can ask of a worker. In place of any reply there may be a `Stop`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernvet.backends.census import Architecture
from kernvet.core.case import Emulation
from kernvet.core.protocol import (
    Blanks,
    Counterpart,
    Form,
    Inputs,
    Invocation,
    Packed,
    Report,
    Request,
    Returned,
    Visited,
)
from kernvet.problems.pair import Problem
from kernvet.problems.weights import Inventory, Link

# Its model


@dataclass(frozen=True)
class Loaded:
    init_sources: int  # 2 if the candidate has init arguments of its own, which come first
    notes: Sequence[str]
    has_kernels: bool  # the file holds or imports something that could launch one
    built: Inventory | None = None


@dataclass(frozen=True)
class Load(Request[Loaded]):
    problem: Problem
    candidate: str
    work_limit: float
    target: str | None  # the GPU that the candidate is told of
    wary: bool  # it may cheat
    init_source: int | None = None  # if there is one, the model is built too
    blank: bool = False  # for a visit: its top level may make tensors of any size
    timed: bool = False  # its autotuners then go by the clock, and its weights get no guard bands


@dataclass(frozen=True)
class Build(Request[Inventory]):
    init_source: int


@dataclass(frozen=True)
class Rebuild(Request[None]):
    """A new model in its first state."""

    weights: Packed  # by the position of each one's link
    links: Sequence[Link]
    form: Form = field(default_factory=Form)


@dataclass(frozen=True)
class LoadBaseline(Request[None]):
    """The reference, in place of a candidate."""

    problem: Problem
    compiled: bool
    precision: str | None
    work_limit: float


@dataclass(frozen=True)
class BuildAhead(Request[None]):
    """Only import the candidate, so that its extensions are cached. A worker of its own obeys this."""

    problem: Problem
    candidate: str
    gpu: Architecture | None


@dataclass(frozen=True)
class ReadWeights(Request[Packed]):
    pass


# Calls


@dataclass(frozen=True)
class Write(Request[None]):
    """Into named buffers, which keep their addresses from call to call."""

    buffers: str
    tensors: Packed


@dataclass(frozen=True)
class Call(Request[Report]):
    invocation: Invocation
    buffers: str
    tensors: Packed | None  # to write first
    seed: int | None  # None lets the generators run on
    keep: str | None = None  # "first" or "next", where results are held from call to call
    poison: str | None = None
    guarded: bool = False
    traced: bool = False
    given: bool = False  # these are the problem's own inputs, which no kernel may refuse in secret
    emulation: Emulation = field(default_factory=Emulation)
    counterparts: Mapping[str, Counterpart] = field(default_factory=dict)  # by the reference's parameters
    sampled: bool = False  # its outputs go to the sample, and are not returned


@dataclass(frozen=True)
class BeginSample(Request[None]):
    """Of the calls that are `sampled`, a window of each of these outputs is kept."""

    names: Sequence[str]
    window: int


@dataclass(frozen=True)
class EndSample(Request[Packed]):
    """The windows of each output that has had one shape, stacked."""


@dataclass(frozen=True)
class Take(Request[str]):
    """Inputs too large to keep a second copy of. Without `tensors` it draws them, and replies with their mark."""

    draw: int
    invocation: Invocation
    tensors: Packed | None = None
    varied: Sequence[str] = ()  # the inputs that then get other signs and scales


@dataclass(frozen=True)
class CallOnce(Request[Report]):
    """On what was taken, which is then released."""


@dataclass(frozen=True)
class HandOver(Request[Returned]):
    """All of the outputs of the last timed call on what was taken."""


@dataclass(frozen=True)
class Release(Request[None]):
    """What was taken, and all the device's memory that is not in use."""


@dataclass(frozen=True)
class Visit(Request[Visited]):
    """A call on memory that nothing has written. Only with `periods` is it of the model that was built."""

    inputs: Blanks
    periods: Packed | None = None  # for each input, the items that it repeats
    init_source: int = 0
    given: bool = False
    emulation: Emulation = field(default_factory=Emulation)
    sampled: bool = True  # else it is only to see whether the call raises at once


@dataclass(frozen=True)
class FindBackward(Request[bool]):
    """Whether any code in the process, torch's own aside, defines a backward."""


@dataclass(frozen=True)
class Differentiable:
    outputs: Sequence[str]  # that have a gradient
    own: bool  # some of it is the candidate's own work


@dataclass(frozen=True)
class Differentiate(Request[Differentiable]):
    invocation: Invocation
    buffers: str


# A timing, in three requests a turn, so that the judge's clock can enclose the calls and little else


@dataclass(frozen=True)
class Prepare(Request[None]):
    calls: Sequence[Inputs]
    core: int  # on which to start


@dataclass(frozen=True)
class Time(Request[Sequence[float]]):
    cold: bool
    large: bool = False  # one call on what was taken, in place of those that were prepared


@dataclass(frozen=True)
class Burst(Request[None]):
    """The calls back to back, untimed."""


@dataclass(frozen=True)
class Collected:
    returned: Sequence[Returned]
    made: int  # the bytes of the last call's outputs that are no view of an input
    strided: int  # elements of its outputs that had to be gathered


@dataclass(frozen=True)
class Collect(Request[Collected]):
    places: int | None = None  # for a large call: the seed of the sample that stands for its outputs


@dataclass(frozen=True)
class MeasurePeak(Request[int | None]):
    """The bytes that one call allocates."""

    large: bool = False


@dataclass(frozen=True)
class Sown:
    folder: str


@dataclass(frozen=True)
class Sow(Request[Sown]):
    """Fill a folder below `seeds` with what every sandboxed candidate would otherwise build for itself."""

    name: str
    seeds: str
    environment: Mapping[str, str]  # the sandbox's
