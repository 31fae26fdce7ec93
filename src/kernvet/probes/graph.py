"""Is it right when it is captured once as a graph, and replayed with other values and lengths in the same buffers?"""

from collections.abc import Sequence
from dataclasses import replace

from kernvet.core.case import Case, Emulation
from kernvet.core.options import Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe, require_asked

PATIENCE = 20.0  # for the interpreter: a warm-up, a capture and a replay make three calls
SHOWN = {
    "draws": "fresh draws",
    "lengths": "other lengths",
    "shorter": "other lengths",
    "indices": "other indices",
    "padded": "padded batches",
    "larger": "a larger eager call between",
    "steps": "the suite's steps",
}
EAGER = "eager:"  # starts the name of a case's control, which has its inputs and no graph
CONTROLLED = ("lengths", "indices", "larger")


def _kind(name: str) -> str:
    """Without the size that a larger call changes."""
    return name.partition(":")[0]


class Graph(Probe):
    name = "graph"
    rests_on_first = True

    def names(self, context: Context) -> Sequence[str]:
        """Inputs of our own go into a graph only if an eager call takes them. Else that call stands for them."""
        require_asked(context, self.name)
        names = [EAGER + name if self._refused(context, name) else name for name in super().names(context)]
        return [name for name in names if name != "shorter" or "lengths" in names]

    def _refused(self, context: Context, name: str) -> bool:
        control = self.case(EAGER + name, context.options)
        return control is not None and not context.run(control, diagnose=False).held

    def case(self, name: str, options: Options) -> Case | None:
        """A candidate may refuse to grow once it is captured. Whether it can grow at all is for `sizes` to ask."""
        kind = _kind(name.removeprefix(EAGER))
        case = Case(self.name, name, fresh=True, refusable=kind == "larger", emulation=Emulation(PATIENCE))
        if name.startswith(EAGER):
            return replace(case, refusable=True, tentative=kind == "larger") if kind in CONTROLLED else None
        return replace(case, own=True) if kind in SHOWN else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        shown = ", ".join({SHOWN[kind]: None for o in outcomes if (kind := _kind(o.case.name)) in SHOWN})
        return f"replayed with {shown}; worst error {max(o.score for o in outcomes):.2f} of the allowance"

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        unjudged = [o.message for o in outcomes if not o.judged and self._is_needed(context, o.case)]
        return next(iter(unjudged), None) if outcomes else summary

    def _is_needed(self, context: Context, case: Case) -> bool:
        """A stale length shows only when the length changes. Indices that no draw varies may be a promise."""
        stale = case.name == f"{EAGER}lengths" and "lengths" in context.plan(self.name).fixed
        return stale or (case.own and not case.refusable)
