"""Is every configuration right that the autotuner could choose, also after its trial launches?"""

from typing import Any

from kernvet.probes.interpreted import Interpreted
from kernvet.probes.probe import DoesNotApply
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

PATIENCE = 12.0  # small tiles, and the trial launches, cost more than the call that fitted


class Autotune(Interpreted):
    name, noun = "autotune", "configuration"
    least, effort = 2, 10.0

    def names(self, trial: Trial) -> list[str]:
        super().names(trial)
        if not trial.launches.tunes:
            raise DoesNotApply("no kernel has a choice of configurations")
        return [str(number) for number in range(trial.launches.configs)]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        if not name.isdecimal():
            return None
        return {"own": True, "fresh": True, "interpreter": {"config": int(name), "limit": PATIENCE}}
