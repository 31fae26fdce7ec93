"""What every probe is, and what it may know of the candidate."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.core.result import Code
from kernvet.core.stop import Launches, Stop
from kernvet.core.words import counted
from kernvet.oracle.requests import Plan, Survey
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Changes
from kernvet.problems.pair import Problem


class Context(Protocol):
    """The part of `judge/runner.py` that a probe sees."""

    problem: Problem
    options: Options
    survey: Survey
    load: float  # the problem's cost, where 1 is the largest that is judged as given
    secret_draw: int | None
    launches: Launches  # of the problem's own draws

    @property
    def changes(self) -> Changes: ...

    @property
    def enlarged(self) -> Mapping[str, int]:
        """The sizes at which an input is past 2^31 elements, if there are any beyond the given ones."""

    def plan(self, probe: str) -> Plan: ...

    def run(self, case: Case, *, diagnose: bool = True) -> Outcome: ...

    @property
    def has_backward(self) -> bool | Stop: ...


class NoCases(Exception):
    """Why a probe puts none."""

    def __init__(self, message: str, code: Code = Code.INAPPLICABLE) -> None:
        super().__init__(message)
        self.code = code


class Probe:
    name: str
    noun = "case"
    rests_on_first = False  # if its case on the problem's own inputs cannot be judged, the others are not run
    tells_gaps = False  # what its comparisons leave out is not told by an earlier probe
    least = 0  # if set, only so many cases are sure to run; the rest while the probe's effort lasts
    effort = 0.0  # in about seconds of interpreting or compiling

    def names(self, context: Context) -> Sequence[str]:
        """Of its cases, most telling first. Raises NoCases."""
        plan = context.plan(self.name)
        if not plan.names:
            raise NoCases(plan.reason)
        return plan.names

    def case(self, name: str, options: Options) -> Case | None:
        """None if it has no case of this name."""
        return Case(self.name, name)

    def cases(self, context: Context) -> list[Case]:
        return [case for name in self.names(context) if (case := self.case(name, context.options))]

    def further(self, outcomes: Sequence[Outcome]) -> list[str]:
        """The names of the cases that these outcomes call for."""
        return []

    def affordable(self, context: Context, count: int) -> int:
        """How many of so many cases the size of the problem allows."""
        return count

    def left_out(self, context: Context) -> Sequence[str]:
        """Cases that its plan could not afford."""
        return ()

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        """What the cases that held have shown."""
        return f"{counted(len(outcomes), self.noun)}; worst error {max(o.score for o in outcomes):.2f} of the allowance"

    def notes(self, outcomes: Sequence[Outcome]) -> list[str]:
        return []

    def gaps(self, context: Context, outcomes: Sequence[Outcome]) -> list[tuple[Code, str]]:
        """What its cases could not look at, though they ran."""
        found = (gap for outcome in outcomes if outcome.comparison for gap in outcome.comparison.gaps)
        return [(code, f"{self.name}: {message}") for code, message in found if self.tells_gaps]

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        """What these outcomes leave unshown of the option that demands this probe."""
        return None


def by_load(context: Context, count: int, total: float, least: int) -> int:
    """`total` is what all cases may cost, where 1 is the largest problem that is judged as given."""
    return min(count, max(least, int(total / context.load))) if context.load else count


def require_asked(context: Context, probe: str) -> None:
    """For a probe that runs only on request."""
    if not context.options.asks_for(probe):
        raise NoCases(f"only with {context.problem.spell(probe)}", Code.UNASKED)
