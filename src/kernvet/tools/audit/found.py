"""What an audit comes to, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from kernvet.core.result import Result, Verdict
from kernvet.judge import policy
from kernvet.oracle.audit.shortcut import CONSTANTS, Score, Shortcut
from kernvet.probes.outcome import Outcome

Cuts = Mapping[str, Mapping[str, int]]  # for each size that was cut, "given" and "used"


class Fate(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    UNSURE = "inconclusive"


FOOLED = {Fate.PASSES: True, Fate.FAILS: False, Fate.UNSURE: None}


@dataclass(frozen=True)
class Tried:
    """One shortcut, under the harness's rule and under `check`."""

    name: str
    harness: Fate
    error: float  # as a share of the harness's tolerance
    kernvet: Fate
    caught_by: str | None = None  # the case
    no_effect: bool = False  # the formula cancels what it leaves out, so it is no weakness


@dataclass(frozen=True)
class Harness:
    name: str  # "KernelBench", or "allclose" for a tolerance of the user's
    atol: float
    rtol: float
    draws: int
    reduced: Cuts | None = None


@dataclass(frozen=True)
class Audit(Result):
    """`fragile` if only the harness is fooled; `wrong` if `check` does not catch the shortcut either."""

    harness: Harness | None = None
    shortcuts: tuple[Tried, ...] = ()


# What is known of one shortcut, as an audit goes on.


@dataclass
class Attempt:
    shortcut: Shortcut
    score: Score  # under the harness
    projected: float | None = None  # its share of the tolerance at the given sizes, if that moves with them
    outcomes: list[Outcome] = field(default_factory=list)  # of check's cases, up to the one that caught it
    no_effect: bool = False

    @property
    def share(self) -> float:
        return self.score.share

    @property
    def harness(self) -> Fate:
        if self.projected is not None and (self.projected <= 1) != (self.share <= 1):
            return Fate.UNSURE
        return Fate.PASSES if self.share <= 1 else Fate.FAILS

    @property
    def caught(self) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.verdict), None)

    @property
    def doubt(self) -> str:
        """Why `check` would neither pass it nor fail it."""
        return next((doubt.message for doubt in policy.doubts(self.outcomes)), "")

    @property
    def kernvet(self) -> Fate:
        return Fate.FAILS if self.caught else Fate.UNSURE if self.doubt else Fate.PASSES

    @property
    def verdict(self) -> Verdict:
        return policy.of_a_shortcut(FOOLED[self.harness], FOOLED[self.kernvet], has_effect=not self.no_effect)

    def tried(self) -> Tried:
        case = self.caught.case.id if self.caught else None
        return Tried(self.shortcut.name, self.harness, self.share, self.kernvet, case, self.no_effect)


def shortcuts_of(attempts: Iterable[Attempt]) -> list[Shortcut]:
    return [attempt.shortcut for attempt in attempts]


def best(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Of the ways to leave one thing out, the one that gets farthest."""
    ways: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        ways.setdefault(attempt.shortcut.name, []).append(attempt)
    return [min(alike, key=lambda a: (a.verdict.rank, not a.no_effect, a.share)) for alike in ways.values()]


def weaknesses(attempts: Iterable[Attempt]) -> list[list[Attempt]]:
    """Those that are worth a finding, with the like ones together. Where a constant passes, so do most others."""
    groups: dict[object, list[Attempt]] = {}
    reached = Verdict.INCONCLUSIVE.rank
    for attempt in best(attempts):
        shortcut, caught = attempt.shortcut, attempt.caught
        if attempt.verdict.rank < reached or (attempt.verdict.failed and shortcut.kind == "identity"):
            likeness = shortcut.kind, shortcut.trivial, attempt.harness, attempt.kernvet, caught and caught.case.probe
            groups.setdefault(likeness, []).append(attempt)
            reached = attempt.verdict.rank if shortcut.kind in CONSTANTS else reached
    return sorted(groups.values(), key=lambda group: group[0].verdict.rank)
