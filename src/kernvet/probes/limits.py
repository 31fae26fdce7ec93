"""Where does it stop being a stand-in for the reference? These conditions lie outside what the problem states."""

from collections.abc import Sequence

from kernvet.core.case import BACKWARD, Case, spell_sizes
from kernvet.core.options import LIMITS, Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, NoCases, Probe


class Limits(Probe):
    name = "limits"

    def names(self, context: Context) -> Sequence[str]:
        names = [name for name in context.plan(self.name).names if self._is_affordable(context, name)]
        if not context.survey.stepped and context.has_backward is True:
            names = [name + BACKWARD * name.startswith(("autocast", "arguments")) for name in names]
            names.append("second-backward")
        if (context.launches.programs or "large" in context.options.require) and (sizes := context.enlarged):
            names.append(f"large:{spell_sizes(sizes)}")
        if not names:
            raise NoCases("the reference handles no other condition")
        return names

    def _is_affordable(self, context: Context, name: str) -> bool:
        """A heavy problem gets one case of `dtypes`, and none of `arguments`, unless they are required."""
        limit, *parts = name.split(":")
        return context.load <= 1 or limit in context.options.require or (limit != "arguments" and len(parts) < 2)

    def left_out(self, context: Context) -> Sequence[str]:
        return [name for name in context.plan(self.name).names if not self._is_affordable(context, name)]

    def case(self, name: str, options: Options) -> Case | None:
        case = Case(self.name, name)
        return case if case.limit in LIMITS and (case.limit not in ("arguments", "large") or "=" in name) else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        right = ", ".join(dict.fromkeys(outcome.case.limit for outcome in outcomes if not outcome.visited))
        large = ["within bounds when large"] * any(outcome.visited for outcome in outcomes)
        return "; ".join([f"right with {right}"] * bool(right) + large)

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        required = (outcome for outcome in outcomes if outcome.case.limit in context.options.require)
        return next((f"{outcome.case.limit}: {outcome.message}" for outcome in required if not outcome.judged), None)
