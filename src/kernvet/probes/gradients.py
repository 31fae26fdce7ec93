"""Are its gradients right, for one random upstream gradient that both sides get?"""

from typing import Any

from kernvet.probes import sizes, weights
from kernvet.probes.probe import DoesNotApply, Probe, by_load
from kernvet.probes.question import Question
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial
from kernvet.problems.suite import read_sizes

TOTAL_LOAD = 2.0  # a backward pass costs about three forward ones


class Gradients(Probe):
    name = "gradients"
    least, effort = 3, 8.0

    def names(self, trial: Trial) -> list[str]:
        demands = trial.rig.demands
        if not demands.backward and not trial.has_own_backward():
            raise DoesNotApply("the candidate has no backward of its own; --backward demands one")
        changes = trial.changes
        reweighted = ["distinct" if changes.by_name else "shared"] if changes.randomised and changes.sure else []
        resized = trial.plan(self.name)["names"] if demands.other_sizes else []
        return ["own", *reweighted, *resized[:1], *(["strided"] if demands.other_layouts else []), *resized[1:]]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        if name == "own":
            return {"own": True, "guarded": True}
        if name in weights.NAMES:
            return {"reweighted": True}
        return {"refusable": True, "guarded": True} if name == "strided" or read_sizes(name) else None

    def questions(self, trial: Trial) -> list[Question]:
        return [sizes.sized(trial, question) if question.sizes else question for question in super().questions(trial)]

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, count, TOTAL_LOAD, self.least)

    def demanded(self, demands: Demands) -> str | None:
        return "--backward" if demands.backward else None
