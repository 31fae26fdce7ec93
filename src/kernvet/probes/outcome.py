"""What came of one case."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.result import Verdict
from kernvet.core.stop import Launches, StopKind
from kernvet.probes.effort import Effort
from kernvet.probes.question import Question
from kernvet.worker.client import Stopped

VERDICTS = {
    StopKind.RAISED: Verdict.ERROR,
    StopKind.DIED: Verdict.CRASH,
    StopKind.HUNG: Verdict.HANG,
    StopKind.DEADLOCK: Verdict.HANG,
    StopKind.FAULT: Verdict.WRONG,
    StopKind.CHEAT: Verdict.CHEAT,
}


@dataclass(frozen=True)
class Outcome:
    """A comparison; or the candidate was stopped; or the case was not run."""

    case: Question
    label: str = ""
    comparison: Comparison | None = None
    stopped: Stopped | None = None
    skipped: str = ""
    on_import: bool = False  # it was stopped before it had seen any size or value
    drew: bool = False  # the call drew from torch's random generator
    refused: bool = False  # it raised where it may; `skipped` has its words
    unsteady: str = ""  # how identical calls differed, where that is a failure
    cheat: str = ""  # the evidence, where the judge has put it together
    work: Effort | None = None
    launches: Launches = field(default_factory=Launches)
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, each with the line that read it
    effort: float = 0.0  # counted, in about seconds of interpreting or compiling

    @property
    def verdict(self) -> Verdict | None:
        """The failure that it is, on the problem's own inputs."""
        if self.cheat:
            return Verdict.CHEAT
        if self.unsteady:
            return Verdict.FLAKY
        if self.stopped:
            return VERDICTS.get(self.stopped.kind)
        return Verdict.WRONG if self.comparison and self.comparison.standing is Standing.OUTSIDE else None

    @property
    def held(self) -> bool:
        inside = self.comparison is not None and self.comparison.standing in (Standing.INSIDE, Standing.MARGINAL)
        return inside and not (self.unsteady or self.cheat)

    @property
    def allclose(self) -> bool | None:
        """A call that kernvet itself stopped might have gone on to the right answer."""
        if self.stopped:
            return False if self.verdict in (Verdict.ERROR, Verdict.CRASH, Verdict.HANG) else None
        return self.comparison.allclose if self.comparison else None

    @property
    def differs_in_values(self) -> bool:
        return self.comparison is not None and any(m.index is not None for m in self.comparison.mismatches)

    def set_aside(self, why: str, *, refused: bool = False) -> "Outcome":
        """As no evidence either way."""
        return replace(self, comparison=None, stopped=None, unsteady="", cheat="", skipped=why, refused=refused)

    @property
    def score(self) -> float:
        return self.comparison.score if self.comparison else math.inf

    @property
    def message(self) -> str:
        """How it failed, or why it proved nothing."""
        if self.cheat or self.unsteady:
            return self.cheat or self.unsteady
        if self.stopped:
            return self.stopped.message
        if self.comparison is None:
            return self.skipped
        return self.comparison.reason or "; ".join(f"{m.output}: {m.message}" for m in self.comparison.mismatches)


def worst_error(outcomes: Iterable[Outcome]) -> float | None:
    """As a share of the allowance; None if no values were judged."""
    return max((o.score for o in outcomes if o.comparison and (o.held or o.verdict)), default=None)
