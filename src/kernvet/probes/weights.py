"""Is it right when the parameters that start at zero or one have other values, as they do after training?"""

from typing import Any

from kernvet.core.words import listed
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

NAMES = ("distinct", "shared")
NONE_CONSTANT = "no parameter starts constant"


class Weights(Probe):
    name, noun = "weights", "parameter set"

    def names(self, trial: Trial) -> list[str]:
        if not any(w.starts_constant and w.kept for w in trial.survey.inventory.weights):
            raise DoesNotApply(NONE_CONSTANT)
        changes = trial.changes
        if not changes.randomised:
            raise DoesNotApply(f"the candidate holds {listed(changes.left)} in a form that cannot be set")
        return ["distinct" if changes.by_name else "shared"]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"reweighted": True} if name in NAMES else None

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        left = trial.changes.left
        return [f"{listed(left)} kept the first value: the candidate's own cannot be found or set"] if left else []
