"""Is it right with other weights? What starts constant is moved, and what rounding hides is enlarged."""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.core.result import Code
from kernvet.core.words import MOST_NAMED, listed
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, NoCases, Probe

NAMES = ("distinct", "shared")
ENLARGED = Case("weights", "enlarged", reweighted=True)
TRIAL = Case("weights", "shared", reweighted=True, conduct=None)  # its weights are for `judge/matching.py` to say


class Weights(Probe):
    name, noun = "weights", "parameter set"

    def names(self, context: Context) -> Sequence[str]:
        changes, plan = context.changes, context.plan(self.name)
        names = ["distinct"] * bool(changes.randomised) + [ENLARGED.name] * bool({*plan.enlarged} & {*changes.movable})
        if names:
            return names
        if changes.left:
            raise NoCases(f"the candidate holds {listed(changes.left)} in a form that cannot be set", Code.WEIGHTS)
        if gaps := self.gaps(context, ()):
            raise NoCases("; ".join(message for _, message in gaps), Code.ENVELOPE)
        raise NoCases("no parameter starts constant")

    def case(self, name: str, options: Options) -> Case | None:
        return Case(self.name, name, reweighted=True) if name in (*NAMES, ENLARGED.name) else None

    def gaps(self, context: Context, outcomes: Sequence[Outcome]) -> list[tuple[Code, str]]:
        changes, plan, weights = context.changes, context.plan(self.name), context.survey.inventory.weights
        stuck = [weights[n].name for n in plan.enlarged if n not in changes.movable]
        gaps = [
            (Code.WEIGHTS, changes.left, "{} kept the first value: the candidate's own cannot be found or set"),
            (Code.WEIGHTS, stuck, "rounding hides {}, and the candidate's own cannot be found or enlarged"),
            (Code.ENVELOPE, [weights[n].name for n in plan.hidden], "the output could not be made to show {}"),
        ]
        return [(code, told.format(listed(names, MOST_NAMED))) for code, names, told in gaps if names]
