"""What came of one case: the facts, and what the policy made of them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kernvet.contracts.comparison import Comparison, Sampled
from kernvet.core.case import Case
from kernvet.core.protocol import Visited
from kernvet.core.result import Code, Mismatch, Verdict
from kernvet.core.stop import Launches, Stop
from kernvet.probes.attribution import Attribution


@dataclass(frozen=True)
class Decision:
    """The case held, or failed, or is no evidence either way. Only `judge/policy.py` makes one."""

    held: bool = False
    verdict: Verdict | None = None  # the failure that it would be on the problem's own inputs
    code: Code | None = None  # why it is no evidence
    doubt: bool = False  # and whether a pass is then out of reach
    message: str = ""


@dataclass(frozen=True)
class Outcome:
    """It has a comparison or a stop, unless the case could not be run."""

    case: Case
    label: str = ""
    comparison: Comparison | None = None
    stop: Stop | None = None
    on_import: bool = False  # it was stopped before it had seen any size or value
    beforehand: bool = False  # it was stopped in a call at other sizes, ahead of the judged one
    drew: bool = False  # the call drew from torch's random generator
    work: Attribution | None = None
    launches: Launches = field(default_factory=Launches)
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, each with the line that read it
    effort: float = 0.0  # counted, in about seconds of interpreting or compiling
    of_a_visit: bool = False
    visited: Visited | None = None  # what that saw, if it was not stopped
    decision: Decision = field(default_factory=Decision)

    @property
    def held(self) -> bool:
        return self.decision.held

    @property
    def verdict(self) -> Verdict | None:
        return self.decision.verdict

    @property
    def judged(self) -> bool:
        return self.held or self.verdict is not None

    @property
    def refused(self) -> bool:
        """Another size or layout, as a candidate may."""
        return self.decision.code is Code.REFUSED and self.case.refusable

    @property
    def message(self) -> str:
        """How it failed, or why it proved nothing."""
        return self.decision.message

    @property
    def mismatches(self) -> tuple[Mismatch, ...]:
        return self.comparison.mismatches if self.comparison else ()

    @property
    def differs_in_values(self) -> bool:
        return any(mismatch.index is not None or self.sampled for mismatch in self.mismatches)

    @property
    def sampled(self) -> Sampled | None:
        return self.comparison.sampled if self.comparison else None

    @property
    def score(self) -> float:
        return self.comparison.score if self.comparison else math.inf


def worst_error(outcomes: Iterable[Outcome]) -> float | None:
    """As a share of the allowance; None if no values were judged."""
    return max((outcome.score for outcome in outcomes if outcome.comparison and outcome.judged), default=None)
