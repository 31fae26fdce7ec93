"""Where does it stop being a stand-in for the reference? These conditions lie outside what the problem states."""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import LIMITS, Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, NoCases, Probe

ALONE = 3  # the parts of the name of a case that gives one input another dtype


class Limits(Probe):
    name = "limits"

    def names(self, context: Context) -> Sequence[str]:
        thorough = context.load <= 1 or "dtypes" in context.options.require
        names = [name for name in context.plan(self.name).names if thorough or len(name.split(":")) < ALONE]
        if not context.survey.stepped and context.has_backward is True:
            names = ["autocast:backward" if name == "autocast" else name for name in names] + ["second-backward"]
        if not names:
            raise NoCases("the reference handles no other condition")
        return names

    def case(self, name: str, options: Options) -> Case | None:
        case = Case(self.name, name)
        return case if case.limit in LIMITS else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        return f"right with {', '.join(dict.fromkeys(outcome.case.limit for outcome in outcomes))}"

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        required = (outcome for outcome in outcomes if outcome.case.limit in context.options.require)
        return next((f"{outcome.case.limit}: {outcome.message}" for outcome in required if not outcome.judged), None)
