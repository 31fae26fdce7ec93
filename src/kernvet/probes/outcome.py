"""What came of one case."""

import math
from dataclasses import dataclass

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.problems.suite import Case
from kernvet.results import Verdict
from kernvet.worker.client import Stopped, Trouble

VERDICTS = {
    Trouble.RAISED: Verdict.ERROR,
    Trouble.DIED: Verdict.CRASH,
    Trouble.HUNG: Verdict.HANG,
    Trouble.DEADLOCK: Verdict.HANG,
    Trouble.FAULT: Verdict.WRONG,
}


@dataclass(frozen=True)
class Outcome:
    """A comparison; or the candidate was stopped; or the case was not run."""

    case: Case
    label: str = ""
    comparison: Comparison | None = None
    stopped: Stopped | None = None
    skipped: str = ""
    on_import: bool = False  # it was stopped before it had seen any size or value
    drew: bool = False  # the call drew from torch's random generator
    programs: tuple[int, ...] = ()  # the sizes of the grids that were interpreted

    @property
    def verdict(self) -> Verdict | None:
        """The failure that it is, on the problem's own inputs."""
        if self.stopped:
            return VERDICTS.get(self.stopped.kind)
        return Verdict.WRONG if self.comparison and self.comparison.standing is Standing.OUTSIDE else None

    @property
    def held(self) -> bool:
        return self.comparison is not None and self.comparison.standing in (Standing.INSIDE, Standing.MARGINAL)

    @property
    def differs_in_values(self) -> bool:
        return self.comparison is not None and any(m.index is not None for m in self.comparison.mismatches)

    @property
    def score(self) -> float:
        return self.comparison.score if self.comparison else math.inf

    @property
    def message(self) -> str:
        """How it failed, or why it proved nothing."""
        if self.stopped:
            return self.stopped.message
        if self.comparison is None:
            return self.skipped
        return self.comparison.reason or "; ".join(f"{m.output}: {m.message}" for m in self.comparison.mismatches)
