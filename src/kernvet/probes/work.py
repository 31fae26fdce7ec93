"""Who does the work: kernels of the candidate's own, torch, or nobody?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Probe
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial


class Work(Probe):
    name = "work"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"own": True, "traced": True, "poison": "nan", "conduct": None} if name == "own" else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        assert outcomes[0].work is not None
        return outcomes[0].work.summary

    def unmet(self, trial: Trial, outcomes: Sequence[Outcome], summary: str) -> str | None:
        if not trial.rig.demands.kernel or any(outcome.verdict for outcome in outcomes):
            return None
        doubt = outcomes[0].work.doubt if outcomes and outcomes[0].work else summary
        return doubt and f"--require-kernel cannot be checked: {doubt}"
