"""Is it right when it is captured once as a graph, and replayed with other values and lengths in the same buffers?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.question import Question
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

PATIENCE = 20.0  # for the interpreter: a warm-up, a capture and a replay make three calls
SHOWN = {
    "draws": "fresh draws",
    "lengths": "other lengths",
    "shorter": "other lengths",
    "indices": "other indices",
    "padded": "padded batches",
    "steps": "the suite's steps",
}
CONTROLS = {"lengths": "eager:lengths", "indices": "eager:indices"}


class Graph(Probe):
    name = "graph"
    rests_on_first = True

    def names(self, trial: Trial) -> list[str]:
        """Integers of our own go into a graph only if an eager call takes them. Else that call stands for them."""
        if not trial.rig.demands.graph:
            raise DoesNotApply("only with --graph")
        names = [CONTROLS[name] if self._refused(trial, name) else name for name in super().names(trial)]
        return [name for name in names if name != "shorter" or "lengths" in names]

    def _refused(self, trial: Trial, name: str) -> bool:
        control = self.question(CONTROLS[name], trial.rig.demands) if name in CONTROLS else None
        return control is not None and not trial.attempt(control, diagnose=False).held

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        if name in CONTROLS.values():
            return {"fresh": True, "refusable": True}
        return {"own": True, "fresh": True, "interpreter": {"limit": PATIENCE}} if name in SHOWN else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        shown = ", ".join({SHOWN[outcome.case.name]: None for outcome in outcomes if outcome.case.name in SHOWN})
        return f"replayed with {shown}; worst error {max(o.score for o in outcomes):.2f} of the allowance"

    def unmet(self, trial: Trial, outcomes: Sequence[Outcome], summary: str) -> str | None:
        if not trial.rig.demands.graph:
            return None
        unjudged = [o.message for o in outcomes if not (o.held or o.verdict) and self._is_needed(trial, o.case)]
        why = next(iter(unjudged), None) if outcomes else summary
        return why and f"--graph could not be met: {why}"

    def _is_needed(self, trial: Trial, case: Question) -> bool:
        """A stale length shows only when the length changes. Indices that no draw varies may be a promise."""
        return case.own or (case.name == CONTROLS["lengths"] and "lengths" in trial.plan(self.name)["fixed"])
