"""What the three roles say to each other about a call. Each role's requests are in its own `requests.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kernvet.core.codec import Blob
from kernvet.core.stop import NONE, Launches

Reply = TypeVar("Reply")
PLACES = "places of "  # starts a name
Padding = Mapping[str, tuple[int, int | float | bool]]  # by a tensor's name: its bucket, and what padded slots hold


def with_seeds(frame: str, places: Sequence[str], number: int | None) -> str:
    """A frame whose arguments at these positions or keywords are made from `number`; with None, only changed."""
    return f"{frame} {number}:{','.join(places)}" if places else frame


class Request(Generic[Reply]):
    """A frozen dataclass that a child process answers with a `Reply`."""


@dataclass(frozen=True)
class Placement:
    """Where a tensor lies in a blob."""

    storage: tuple[int, int]  # its first byte, and how many it has
    dtype: str
    offset: int
    shape: Sequence[int]
    stride: Sequence[int]
    requires_grad: bool


@dataclass(frozen=True)
class Packed:
    """Named tensors, as whole storages."""

    placements: Mapping[str, Placement]
    blob: Blob


@dataclass(frozen=True)
class Part:
    """A weight, or with a `length` a slice of one."""

    weight: int  # its number in the inventory
    axis: int = 0
    start: int = 0
    length: int = 0
    turns: int = 1  # the slices are each cut into so many pieces, which alternate


@dataclass(frozen=True)
class Counterpart:
    """Where the candidate has the gradient of one of the reference's parameters, or one of its states."""

    own: str  # its name in the candidate
    shape: Sequence[int]  # the reference's
    transposed: bool
    part: Part


@dataclass(frozen=True)
class Gradients:
    """Those that are wanted, each with its name as an output."""

    inputs: Mapping[str, str]
    parameters: Mapping[str, str]  # by the reference's name
    demanded: bool = False  # a parameter that the candidate has frozen then counts as one without a gradient
    twice: bool = False  # those of a second pass through the same graph


@dataclass(frozen=True)
class Capture:
    first: bool  # call of its case, which has no graphs yet
    padding: Mapping[str, Padding]  # for each step to capture, by its number


@dataclass(frozen=True)
class Invocation:
    """One call. Its result goes under the name `root`, and with it the `states` and `effects` that it leaves."""

    frame: str  # the arguments, but for their tensors
    root: str = "output"
    states: Mapping[str, str] = field(default_factory=dict)  # saved tensors, each with its name as an output
    effects: Mapping[str, str] = field(default_factory=dict)  # likewise the inputs that the reference writes
    gradients: Gradients | None = None
    capture: Capture | None = None
    autocast: str | None = None  # its dtype, around the forward pass alone
    parts: Sequence[str] = ()  # submodules whose inputs and outputs are among the result


@dataclass(frozen=True)
class Form:
    """How a model is changed once it is built."""

    mode: str | None = None
    dtype: str | None = None  # of its floats


@dataclass(frozen=True)
class Inputs:
    invocation: Invocation
    tensors: Packed


@dataclass(frozen=True)
class Blanks:
    """Inputs without their values."""

    frame: str
    tensors: Mapping[str, tuple[str, Sequence[int], Sequence[int]]]  # the dtype, shape and stride of each


@dataclass(frozen=True)
class Returned:
    tensors: Packed
    kinds: Mapping[str, str]  # of every output, tensor or not


@dataclass(frozen=True)
class Visited:
    """One call on blank memory."""

    launches: int
    programs: int
    sampled: int  # of those
    projected: float  # the counted work of them all; infinite if some launch had none run
    is_light: bool  # the model could be built for real
    samples: Returned | None = None  # what they wrote to each output from known values, and under PLACES where
    judged: int = 0  # elements among those


@dataclass(frozen=True)
class Conduct:
    """What a call did to memory."""

    changed: Sequence[str] = ()  # inputs
    beside: Sequence[str] = ()  # inputs that are part of a larger tensor, whose other elements were written
    breached: Sequence[tuple[str, str]] = ()  # tensors whose guard bands were written, and how
    aliases: Mapping[str, str] = field(default_factory=dict)  # outputs, each with the input whose memory it shares
    clobbered: Sequence[str] = ()  # outputs of the call before
    spoiled: Sequence[str] = ()  # the caller's tensors that the backward wrote


@dataclass(frozen=True)
class Trace:
    """Who did the work of one call."""

    kernels: Mapping[str, int]  # the caller's own, each with its launches
    entered: Sequence[str]  # code outside torch
    sources: Sequence[str]  # what flowed into the outputs
    made_before: Sequence[str]  # for each output, who had made its bytes before a kernel met them
    computed: float  # torch's work
    moved: float  # torch's copies and casts
    on_host: bool  # Python read a kernel's result
    unjoined: bool  # an output was made on a stream that nothing waited for


@dataclass(frozen=True)
class Replays:
    """Of a case's graphs."""

    most: int  # of any one graph
    doubt: str  # why the emulation may have changed the result
    notes: Sequence[str]
    holds_freed: bool = False  # a graph has the address of memory that was freed after its capture
    wrote_freed: bool = False  # and a replay wrote there


@dataclass(frozen=True)
class Report:
    """All that a worker saw of one call."""

    returned: Returned
    conduct: Conduct = field(default_factory=Conduct)
    launches: Launches = NONE
    trace: Trace | None = None
    replays: Replays | None = None
    drew: bool = False  # from torch's random generator
    compiled: bool = False  # torch.compile has built something, as it will again for each size and layout
    libraries: bool = False  # it has imported some, whose state a second loading would not reset
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, each with the line that read it
