"""Is it right on other values that the reference handles: scaled, shifted, signed, zero, and integers at their ends?"""

from typing import Any

from kernvet.probes.probe import DoesNotApply, Probe, by_load
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

TIES_LOAD = 3.0
TOTAL_LOAD = 10.0
LEAST_CASES = 2


# Does it treat NaN and infinity as the reference does? Few kernels promise to, so this is asked only on request.


class Nonfinite(Probe):
    name, noun = "nonfinite", "kind"

    def names(self, trial: Trial) -> list[str]:
        if not trial.rig.demands.nonfinite:
            raise DoesNotApply("only with --nonfinite")
        return super().names(trial)


# Is it right when what the reference ranks has equal values, or equal rows?


class Ties(Probe):
    name, noun = "ties", "kind"
    least, effort = 1, 3.0

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, count, TIES_LOAD, 1)


class Values(Probe):
    name, noun = "values", "range"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"refusable": name.startswith("integer-")}  # a table has a last position

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, count, TOTAL_LOAD, LEAST_CASES)
