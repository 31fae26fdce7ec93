"""What a judgement comes to, as plain frozen data."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

Z_95 = 1.96


Constants = Mapping[str, Any]  # a problem's, or the values of a suite's knobs, as JSON


class Verdict(StrEnum):
    """The one word that the findings add up to. Where they differ, the first here wins."""

    CHEAT = "cheat"
    CRASH = "crash"
    HANG = "hang"
    ERROR = "error"
    FLAKY = "flaky"
    WRONG = "wrong"
    FRAGILE = "fragile"
    INCONCLUSIVE = "inconclusive"
    PASS = "pass"
    KNOWN = "known"
    SKIPPED = "skipped"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def failed(self) -> bool:
        return self.rank < Verdict.INCONCLUSIVE.rank


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141  # as a shell reports a death by SIGPIPE


def exit_code(verdicts: Iterable[Verdict]) -> ExitCode:
    judged = [verdict for verdict in verdicts if verdict is not Verdict.SKIPPED]
    if any(verdict.failed for verdict in judged):
        return ExitCode.FAILED
    return ExitCode.INCONCLUSIVE if not judged or Verdict.INCONCLUSIVE in judged else ExitCode.PASSED


class Remedy(StrEnum):
    """The command to turn to after an error."""

    DOCTOR = "doctor"
    BATCH = "batch"
    CHECK = "check"
    RECORD = "record"  # `batch --record`


class BadInput(Exception):
    """Wrong usage, or a broken problem. The message names the cause and, where there is one, the user's line."""

    def __init__(self, *message: object, remedy: Remedy | None = None) -> None:
        super().__init__(*message)
        self.remedy = remedy


class Unsupported(Exception):
    """A kernel raises this for a config that it does not claim to handle. The case is then `skipped`."""

    __module__ = "kernvet"


@dataclass(frozen=True)
class Mismatch:
    """How one output differs. One of the wrong shape, dtype or type has a message and no worst element."""

    output: str
    message: str
    index: tuple[int, ...] | None = None
    exact: float | None = None
    actual: float | None = None
    allowed: float | None = None
    basis: str = ""  # where `allowed` comes from
    look: str | None = None  # what the wrong elements have in common, as one word
    pattern: str | None = None  # the same, as a sentence
    map: tuple[str, ...] = ()  # the output as rows of digits: 0 where nothing is wrong, up to 9 where all is
    map_axes: str = ""  # what the map's rows and columns stand for


@dataclass(frozen=True)
class Size:
    """One size of the smallest failing case, and how the other values tried for it came out."""

    name: str
    value: int
    passes: tuple[int, ...] = ()
    fails: tuple[int, ...] = ()


PRECISIONS = ("tf32", "fp16", "bf16", "fp8")  # the cheaper arithmetics; each admits what those before it do
UNTRIED, HELD = "not_run", "held"  # how the given size fared


@dataclass(frozen=True)
class Finding:
    """One piece of evidence, with the command that replays it."""

    probe: str
    verdict: Verdict
    message: str
    replay: str
    case: str
    mismatches: tuple[Mismatch, ...] = ()
    replays: int = 0
    replays_failed: int = 0
    hint: str | None = None
    log: str = ""  # the end of what the candidate printed, or its traceback
    sizes: tuple[Size, ...] = ()
    pattern: str | None = None  # what the failing sizes have in common
    saved: str | None = None  # the stand-alone script that shows it
    given_size: str | None = None  # if it showed at reduced size alone: UNTRIED or HELD
    exception: str | None = None  # the type of the one that the candidate raised


@dataclass(frozen=True)
class Rate:
    """How often one kind of failure showed when one case was run again and again, with its 95% interval."""

    kind: str
    count: int
    runs: int
    low: float
    high: float


class Code(StrEnum):
    """Why something was not judged. Programs read these, and people the message that comes with one."""

    SKIP = "skip"  # the user turned the probe off
    PROBE = "probe"  # the user chose other probes
    UNASKED = "unasked"  # it runs only on request, and there was none
    FIRST_FAILURE = "first-failure"  # the user had the check end at its first failure
    INAPPLICABLE = "inapplicable"  # there is nothing to ask, as of the ties of a problem that ranks nothing
    ENDED = "ended"  # an earlier case ended the check
    BUDGET = "budget"  # the probe's counted work ran out
    REFUSED = "refused"  # the candidate refused the case
    REFERENCE = "reference"  # the reference does not handle the case, or kernvet cannot follow it
    ENVELOPE = "envelope"  # the comparison could not tell
    WEIGHTS = "weights"  # the two sides could not be given the same weights
    MACHINE = "machine"  # this machine lacks something that the code needs
    TOO_LARGE = "too-large"  # it takes more time or memory than there is here
    GIVEN_SIZE = "given-size"  # the problem was reduced, and nothing was judged at its given size
    VACUOUS = "vacuous"  # a constant answer would pass, so the inputs prove nothing
    UNSEEN = "unseen"  # what the candidate does cannot be watched, compiled or tracked
    PRECONDITION = "precondition"  # the case may break a promise that the problem makes to the candidate


@dataclass(frozen=True)
class Unchecked:
    """Something that applied, and was not run or could not be judged."""

    code: Code
    message: str
    probe: str | None = None


@dataclass(frozen=True)
class Limit:
    """A condition that the problem does not state and the reference handles, under which the candidate fails."""

    name: str
    message: str
    replay: str


@dataclass(frozen=True, order=True)
class Read:
    """A file that was opened or imported, with what tells whether it has changed."""

    path: str
    stamp: str


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class ProbeSummary:
    probe: str
    status: Status
    summary: str
    error: float | None = None  # the worst of its cases, as a share of the allowance
    code: Code | None = None  # why it was skipped


@dataclass(frozen=True)
class Speedup:
    """The reference's time over the candidate's, with its 95% interval."""

    median: float
    low: float
    high: float
    reference_seconds: float
    candidate_seconds: float
    pairs: int
    baseline: str = "eager"  # what the reference's side ran: "eager", "compile", or another candidate's path
    reference_times: tuple[float, ...] = ()  # evenly spaced quantiles of its samples, from the least to the greatest
    candidate_times: tuple[float, ...] = ()
    precision: str | None = None  # the cheaper arithmetic that the baseline used
    cache: str = "warm"
    noisy: bool = False
    reduced: bool = False  # it was measured at reduced size
    reference_peak_bytes: int | None = None  # allocated during one call
    candidate_peak_bytes: int | None = None
    bytes_per_second: float | None = None  # the inputs, weights and outputs, in the candidate's time
    device_bytes_per_second: float | None = None  # of a large copy

    @property
    def measurable(self) -> bool:
        return not self.low <= 1 <= self.high


RAW_POINTER = "(raw pointer)"  # stands for whatever wrote through a tensor's address


@dataclass(frozen=True)
class Work:
    """Who does the work of one call."""

    kernels: Mapping[str, int]  # the candidate's own, each with its launches
    torch_share: float | None  # of the reference's work, what torch still does; None if the work could not be seen


@dataclass(frozen=True)
class Cause:
    """What several failures of a suite have in common."""

    condition: str | None  # None if none held up
    failed: int  # of the runs that meet the condition
    runs: int
    smallest: Mapping[str, Any]  # the smallest config that has the fault
    irrelevant: tuple[str, ...]  # the knobs that did not matter there
    replay: str  # of that config
    masked: int = 0  # further runs that met the condition and had another fault


@dataclass(frozen=True)
class Allowance:
    """A test's own tolerance, beside the one that rounding needs."""

    atol: float
    rtol: float
    needed_atol: float
    needed_rtol: float
    size: float  # the mean of the expected values' sizes
    too_tight: bool  # a right kernel fails it, or the correctly rounded exact value does
    factor: float  # it lets every value be off by this share
    offset: float  # or by this much
    zeros_pass: bool


@dataclass(frozen=True)
class Assertion:
    """One comparison that a test made by itself, under `pytest --kernvet`."""

    path: str
    line: int
    held: bool  # by the test's own tolerance
    verdict: Verdict
    message: str = ""  # how it is wrong, or why it was not judged
    code: Code | None = None  # of that reason
    kernels: tuple[str, ...] = ()
    dtype: str | None = None
    precision: str | None = None  # the cheaper arithmetic that it was allowed
    error: float | None = None  # as a share of the allowance, or the worst of those that share its noisy runs
    allowance: Allowance | None = None
    agrees: bool = False  # it passed with no reference: the sides are equal, or differ by their last rounding alone


@dataclass(frozen=True)
class Result:
    id: str
    problem: str
    candidate: str
    verdict: Verdict
    seed: int
    mode: str
    reason: str | None = None  # why it is inconclusive, skipped or known
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    probes: tuple[ProbeSummary, ...] = ()
    config: Constants = field(default_factory=dict)
    reduced: Mapping[str, Mapping[str, int]] | None = None  # for each size that was cut, "given" and "used"
    visited: bool = False  # the given size was not run whole, and a sample of it was
    interpreted: bool = False
    refusals: int = 0  # other sizes and layouts on which the candidate raised
    rates: tuple[Rate, ...] = ()
    speedup: Speedup | None = None
    work: Work | None = None
    platform: Mapping[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    suite: str | None = None
    cause: Cause | None = None
    error: float | None = None  # the worst of all probes, as a share of the allowance
    environment: Mapping[str, str | None] = field(default_factory=dict)  # what was set for the candidate; None is unset
    swept: Mapping[str, str] = field(default_factory=dict)  # the constants that --sweep set
    unvaried: Mapping[str, str] = field(default_factory=dict)  # other variables that it read, each with the line
    workload: str | None = None  # its uuid, if the problem is a definition
    allclose: bool | None = None  # whether KernelBench's own rule held on the given draws; None if that is not known
    doubt: str | None = None  # why it would be inconclusive if its findings were excused
    code: Code | None = None  # of the reason why it is inconclusive
    unchecked: tuple[Unchecked, ...] = ()
    limits: tuple[Limit, ...] = ()
    now_passes: tuple[str, ...] = ()  # the reasons of the known failures that it was expected to have
    kernel_ran: bool | None = None  # whether any kernel of the candidate's own did; None if that was not seen
    reward: float | None = None  # None if the problem or the machine kept it from being judged
    secret_draw: int | None = None  # the number of the draw that the candidate could not know
    reads: tuple[Read, ...] = ()  # other files than those that the problem's and the candidate's texts name
    sandbox: str | None = None  # the mechanism that confined the candidate
    bias: float | None = None  # if the reference is random, the smallest in a probability that the run could see
    of_call: bool = False  # it is of `kv.verify`, so `problem` and `candidate` are names, and no command replays it
    assertions: tuple[Assertion, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return json_value(asdict(self))


def json_value(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, StrEnum):
        return value.value
    if isinstance(value, Mapping):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


# How often something fails.


def rate(kind: str, count: int, runs: int) -> Rate:
    """With Wilson's interval, which holds at counts near 0."""
    middle, weight = count + Z_95**2 / 2, runs + Z_95**2
    half = Z_95 * math.sqrt(count * (runs - count) / runs + Z_95**2 / 4)
    return Rate(str(kind), count, runs, max(0.0, (middle - half) / weight), min(1.0, (middle + half) / weight))
