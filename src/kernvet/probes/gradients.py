"""Are its gradients right, for one random upstream gradient that both sides get?"""

from collections.abc import Sequence

from kernvet.core.case import Case, read_sizes
from kernvet.core.options import Options
from kernvet.core.result import Code
from kernvet.core.stop import Stop, StopKind
from kernvet.probes import weights
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, NoCases, Probe, by_load

STEADY_CALLS = 4
TOTAL_LOAD = 2.0  # a backward pass costs about three forward ones


class Gradients(Probe):
    name = "gradients"
    rests_on_first = tells_gaps = True
    least, effort = 3, 8.0

    def names(self, context: Context) -> Sequence[str]:
        options = context.options
        if context.survey.marked and (reason := context.plan(self.name).reason):
            raise NoCases(reason, Code.REFERENCE)
        if not (options.backward or context.survey.marked):
            self._require_a_backward(context)
        reweighted = ["distinct"] * bool(context.changes.randomised)
        resized = context.plan(self.name).names if options.holds_to("sizes") else []
        strided = ["strided"] if options.holds_to("layout") else []
        return ["own", *reweighted, *resized[:1], *strided, "signed", *resized[1:]]

    def _require_a_backward(self, context: Context) -> None:
        """A kernel for inference may raise on inputs that want a gradient. Anything worse is for the cases to show."""
        found, remedy = context.has_backward, f"{context.problem.spell('backward')} demands one"
        if not found:
            raise NoCases(f"the candidate has no backward of its own; {remedy}")
        if isinstance(found, Stop) and found.kind in (StopKind.RAISED, StopKind.UNSUPPORTED):
            raise NoCases(f"asked for a gradient, it {found.message}; {remedy}", Code.REFUSED)

    def case(self, name: str, options: Options) -> Case | None:
        if name == "own":
            return Case(self.name, name, own=True, guarded=True, times=STEADY_CALLS if options.deterministic else 1)
        if name == "signed" or name in weights.NAMES:
            return Case(self.name, name, reweighted=name in weights.NAMES)
        return Case(self.name, name, refusable=True, guarded=True) if name == "strided" or read_sizes(name) else None

    def affordable(self, context: Context, count: int) -> int:
        return by_load(context, count, TOTAL_LOAD, self.least)

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        return None if outcomes and outcomes[0].judged else summary
