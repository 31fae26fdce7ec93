"""Is it right on other values that the reference handles: scaled, shifted, signed, zero, and integers at their ends?"""

from typing import Any

from kernvet.probes.probe import Probe, by_load
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

TOTAL_LOAD = 10.0
LEAST_CASES = 2


class Values(Probe):
    name, noun = "values", "range"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"refusable": name.startswith("integer-")}  # a table has a last position

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, count, TOTAL_LOAD, LEAST_CASES)
