"""Is it right when the parameters that start at zero or one have other values, as they do after training?"""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.core.result import Code
from kernvet.core.words import listed
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, NoCases, Probe

NAMES = ("distinct", "shared")


class Weights(Probe):
    name, noun = "weights", "parameter set"

    def names(self, context: Context) -> Sequence[str]:
        if not any(w.starts_constant and w.kept for w in context.survey.inventory.weights):
            raise NoCases("no parameter starts constant")
        changes = context.changes
        if not changes.randomised:
            raise NoCases(f"the candidate holds {listed(changes.left)} in a form that cannot be set", Code.WEIGHTS)
        return ["distinct" if changes.by_name else "shared"]

    def case(self, name: str, options: Options) -> Case | None:
        return Case(self.name, name, reweighted=True) if name in NAMES else None

    def gaps(self, context: Context, outcomes: Sequence[Outcome]) -> list[tuple[Code, str]]:
        if not (left := context.changes.left):
            return []
        return [(Code.WEIGHTS, f"{listed(left)} kept the first value: the candidate's own cannot be found or set")]
