"""What the judge can ask of the oracle. Each request names its problem, so a restarted oracle needs no history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from kernvet.contracts.advice import Need
from kernvet.contracts.comparison import Comparison
from kernvet.core.protocol import (
    Blanks,
    Counterpart,
    Form,
    Inputs,
    Invocation,
    Packed,
    Part,
    Report,
    Request,
    Returned,
    Trace,
)
from kernvet.core.result import Code, Constants, Mismatch, Unchecked
from kernvet.problems.pair import Problem
from kernvet.problems.weights import Inventory, Link

Sizes = Mapping[str, int]


class Blame(StrEnum):
    PROBLEM = "problem"  # its own code failed
    USAGE = "usage"  # it is not a problem, or what was asked of it makes no sense
    WORKER = "worker"  # its report does not describe its bytes
    NOBODY = "nobody"


@dataclass(frozen=True)
class Failure:
    """In place of a reply."""

    blame: Blame
    message: str
    code: Code = Code.REFERENCE
    exception: str = ""  # the type of the one that the problem raised
    spent: bool = False  # only a new process can use the device again


# The problem


@dataclass(frozen=True)
class Opened:
    platform: Mapping[str, str]
    tested: bool  # kernvet's support for this kind of device
    given: Sizes


@dataclass(frozen=True)
class Open(Request[Opened]):
    """Run the problem once, or as much of it as is affordable."""

    problem: Problem


@dataclass(frozen=True)
class Hardware:
    device: str
    arch: str | None


@dataclass(frozen=True)
class Identify(Request[Hardware]):
    """Runs nothing of the problem's."""

    problem: Problem


@dataclass(frozen=True)
class ReadFlags(Request[Mapping[str, str | None]]):
    """The environment that a suite's config sets."""

    problem: Problem


@dataclass(frozen=True)
class Description:
    config: Constants
    notes: Sequence[str]
    unchecked: Sequence[Unchecked] = ()


@dataclass(frozen=True)
class Describe(Request[Description]):
    problem: Problem


@dataclass(frozen=True)
class Survey:
    inventory: Inventory
    stateful: bool
    states: Sequence[str]  # the saved tensors that its calls change
    stepped: bool  # a case is a sequence of steps
    has_modes: bool
    random: str  # why values cannot be compared, if so
    redraws: bool  # else every draw is the same
    shares_weights: bool  # else each side keeps its own
    marked: bool  # the problem wants the gradient of some input


@dataclass(frozen=True)
class Inspect(Request[Survey]):
    problem: Problem
    case: str = "given/0"  # at whose sizes


# Its sizes


@dataclass(frozen=True)
class Fit:
    """The sizes that were cut, and what the problem then costs."""

    sizes: Sizes
    load: float = 0.0  # 1 is the largest problem that is judged as given
    affordable: bool = True
    bytes: int = 0  # of its inputs and outputs


@dataclass(frozen=True)
class Reduce(Request[Fit]):
    """To affordable sizes; or to `sizes`; or to sizes that cost a `share` of those."""

    problem: Problem
    sizes: Sizes | None = None
    share: float | None = None


@dataclass(frozen=True)
class CutBatch(Request[Sequence[Sizes]]):
    """The affordable cuts of the batch alone, largest first."""

    problem: Problem


@dataclass(frozen=True)
class InspectWhole(Request[Inventory]):
    """The weights at the given size, if that can be judged."""

    problem: Problem
    host_bytes: int  # that the session may use
    confirming: bool = False  # a failure at reduced size


@dataclass(frozen=True)
class StagedWhole:
    invocation: Invocation
    mark: str  # that a worker's own making of the draw must have
    tensors: Packed | None  # if it is not to make them
    varied: Sequence[str] = ()  # as it must be told if it is


@dataclass(frozen=True)
class StageWhole(Request[StagedWhole]):
    """A draw at the given size. On a GPU its bytes are sent only if that is asked for, or if the host has made them."""

    problem: Problem
    draw: int
    sent: bool = False


@dataclass(frozen=True)
class StageBlanks(Request[Blanks]):
    """The first without its values, which costs nothing at any size."""

    problem: Problem


@dataclass(frozen=True)
class StagedPeriod:
    blanks: Blanks
    periods: Packed
    batch: Sizes  # the size that the periods have cut, as they have it
    given: Sizes  # and as the visit has it


@dataclass(frozen=True)
class StagePeriod(Request[StagedPeriod]):
    """For a visit to other `sizes` of the problem."""

    problem: Problem
    sizes: Sizes


@dataclass(frozen=True)
class Enlarge(Request[Sizes]):
    """From these `sizes` of the problem, those at which an input is past 2^31 elements. Empty if none will do."""

    problem: Problem
    sizes: Sizes


# Its cases


@dataclass(frozen=True)
class Axis:
    """A size, or several equal ones that the reference only lets change together."""

    names: tuple[str, ...]
    given: int
    step: int = 1  # the reference accepts only its multiples
    leading: bool = False  # it is the first axis of the inputs that it shapes, and nothing else
    live: bool = False  # a model that is already built can be called with another value

    def at(self, value: int) -> dict[str, int]:
        return dict.fromkeys(self.names, value)


@dataclass(frozen=True)
class Plan:
    """The names of a probe's cases, most telling first, and whatever else that probe needs to know."""

    names: Sequence[str]
    reason: str = ""  # why there would be none
    left_out: Sequence[str] = ()  # for the budget
    axes: Sequence[Axis] = ()
    enlarged: Sequence[int] = ()  # the numbers of the weights that show in the output only once they are larger
    hidden: Sequence[int] = ()  # and of those that did not show even then
    fixed: Sequence[str] = ()  # the cases whose integers no draw varies
    reference: Trace | None = None  # its own work, counted as the candidate's will be


@dataclass(frozen=True)
class MakePlan(Request[Plan]):
    problem: Problem
    probe: str


@dataclass(frozen=True)
class Variant:
    """All that a case may depend on of the candidate."""

    randomised: Sequence[int] = ()  # the numbers of the weights that can be given other values
    enlarged: Sequence[int] = ()  # and of those that can be made larger
    alike: Sequence[Sequence[Part]] = ()  # each of these groups gets one set of values
    moved: Part | None = None  # but for this one
    fed: Sequence[str] = ()  # the outputs that have a gradient
    demanded: bool = False  # --backward


@dataclass(frozen=True)
class CaseRef:
    problem: Problem
    case: str
    variant: Variant = Variant()


@dataclass(frozen=True)
class Staging:
    label: str
    serial: int  # a file that draws without our seed gives other inputs when its case is made again
    before: Sequence[Inputs]  # calls that come first, and are not judged
    calls: Sequence[Inputs]
    upstream: Packed | None  # of a gradient case
    form: Form | None = None  # of the model, if not the usual
    seeds: Sequence[int | None] = ()  # of a random reference's calls, for the candidate's too; None lets them run on


@dataclass(frozen=True)
class Stage(Request[Staging]):
    ref: CaseRef


@dataclass(frozen=True)
class CopyWeights(Request[Packed]):
    """Those that this case has, by the position of each one's link."""

    ref: CaseRef
    links: Sequence[Link]


@dataclass(frozen=True)
class ListSteps(Request[Sequence[tuple[int, str]]]):
    """The number and the method of each."""

    ref: CaseRef


@dataclass(frozen=True)
class StageTrace(Request[Inputs]):
    """The inputs of a gradient case, before it is known which outputs have a gradient."""

    ref: CaseRef


@dataclass(frozen=True)
class Rule:
    """By which outputs are compared."""

    precision: str | None = None
    tolerances: tuple[float, float] | None = None  # atol and rtol, in place of the envelope
    diagnose: bool = False  # ask which precision a failure fits
    conduct: str | None = None  # how much else the calls are held to: "inputs" or "all"


@dataclass(frozen=True)
class Compare(Request[Comparison | None]):
    """None if the case has been made again since that `serial`."""

    ref: CaseRef
    serial: int
    reports: Sequence[Report]
    rule: Rule


@dataclass(frozen=True)
class SamplePlan:
    """For a test by distribution."""

    calls: int  # that are wanted
    least: int
    window: int  # the elements of an output that are kept
    names: Sequence[str]  # of the outputs that are random
    seeds: Sequence[str]  # the places of the arguments that are
    seconds: float  # counted, that the reference takes for the least sample


@dataclass(frozen=True)
class PlanSample(Request[SamplePlan]):
    ref: CaseRef
    thorough: bool


@dataclass(frozen=True)
class CompareDistribution(Request[Comparison]):
    ref: CaseRef
    serial: int
    sample: Packed  # for each output, the window of each call
    calls: int
    rule: Rule


@dataclass(frozen=True)
class CompareSamples(Request[Comparison]):
    """What the programs of a visit wrote, on the inputs of StagePeriod."""

    problem: Problem
    sizes: Sizes
    samples: Returned
    rule: Rule


@dataclass(frozen=True)
class CompareValues(Request[Comparison]):
    """One call that was made apart from the probes: of a timing, or at the given size (the cases of `full`)."""

    ref: CaseRef
    returned: Returned
    rule: Rule
    changed: Sequence[str] = ()  # the inputs that it wrote


@dataclass(frozen=True)
class Save(Request[None]):
    """Write the case to a folder, with what the judge knows of the candidate and the finding."""

    ref: CaseRef
    folder: str
    earlier: Sequence[str]  # the cases that come before it
    candidate: str
    message: str
    mismatches: Sequence[Mismatch]
    caveat: str
    repeat: int
    poison: str | None
    device: str
    environment: Mapping[str, str | None]
    rule: Rule
    init: str = "problem"  # whose init arguments the candidate gets
    weights: Packed | None = None  # the candidate's
    counterparts: Mapping[str, Counterpart] = field(default_factory=dict)


# A timing


@dataclass(frozen=True)
class Draw(Request[Sequence[Inputs]]):
    """Call number N has the inputs of the case `given/N`."""

    problem: Problem
    numbers: Sequence[int]


@dataclass(frozen=True)
class Screening:
    """A quick look at the two sides' results for one call."""

    distance: float  # of the candidate's from the baseline's, beside that one's size
    drift: float  # the same for their states
    discrete: bool
    eps: float
    same: bool  # to the bit
    expected: int  # a fingerprint of the baseline's
    actual: int


@dataclass(frozen=True)
class Screen(Request[Sequence[Screening]]):
    problem: Problem
    baseline: Sequence[Returned]
    candidate: Sequence[Returned]


@dataclass(frozen=True)
class Traffic:
    bytes: int  # that a call reads and writes
    changing: int  # those of its output that change from draw to draw
    bandwidth: float  # of a large copy


@dataclass(frozen=True)
class MeasureTraffic(Request[Traffic]):
    problem: Problem
    whole: bool = False  # on the draws of `full`


# `kernvet tolerance`


@dataclass(frozen=True)
class Needs:
    outputs: Sequence[Need] = ()
    draws: int = 0
    notes: Sequence[str] = ()
    reason: str | None = None  # why nothing could be measured


@dataclass(frozen=True)
class MeasureNeeds(Request[Needs]):
    problem: Problem
    rule: Rule
