"""Are its gradients right, for one random upstream gradient that both sides get?"""

from collections.abc import Sequence
from typing import Any

from kernvet.core.case import read_sizes
from kernvet.core.stop import StopKind
from kernvet.probes import sizes, weights
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe, by_load
from kernvet.probes.question import Question
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial
from kernvet.worker.client import Stopped

STEADY_CALLS = 4
TOTAL_LOAD = 2.0  # a backward pass costs about three forward ones


class Gradients(Probe):
    name = "gradients"
    rests_on_first = True
    least, effort = 3, 8.0

    def names(self, trial: Trial) -> list[str]:
        demands = trial.rig.demands
        if not demands.backward and (reason := _lacks_a_backward(trial)):
            raise DoesNotApply(f"{reason}; --backward demands one")
        changes = trial.changes
        reweighted = ["distinct" if changes.by_name else "shared"] if changes.randomised and changes.sure else []
        resized = trial.plan(self.name)["names"] if demands.other_sizes else []
        return [
            "own",
            *reweighted,
            *resized[:1],
            *(["strided"] if demands.other_layouts else []),
            "signed",
            *resized[1:],
        ]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        if name == "own":
            return {"own": True, "guarded": True, "times": STEADY_CALLS if demands.deterministic else 1}
        if name == "signed":
            return {}
        if name in weights.NAMES:
            return {"reweighted": True}
        return {"refusable": True, "guarded": True} if name == "strided" or read_sizes(name) else None

    def questions(self, trial: Trial) -> list[Question]:
        return [sizes.sized(trial, question) if question.sizes else question for question in super().questions(trial)]

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, count, TOTAL_LOAD, self.least)

    def unmet(self, trial: Trial, outcomes: Sequence[Outcome], summary: str) -> str | None:
        judged = outcomes and (outcomes[0].held or outcomes[0].verdict)
        return f"--backward could not be met: {summary}" if trial.rig.demands.backward and not judged else None


def _lacks_a_backward(trial: Trial) -> str | None:
    case = Question("gradients", "own")
    sitting = trial.sitting(case)
    try:
        _ = sitting.pairing
        own = sitting.worker.ask("could_differentiate")[0]["could"] and sitting.traced(case)["own"]
    except Stopped as stopped:
        trial.close()
        # A kernel for inference may refuse inputs that want a gradient, unless the problem's own do.
        in_function = stopped.kind is not StopKind.RAISED or ".apply(" in stopped.log
        return (
            None if in_function and trial.plan("gradients")["marked"] else f"asked for a gradient, it {stopped.message}"
        )
    return None if own else "the candidate has no backward of its own"
