"""Is it right on inputs that are transposed, sliced, channels-last, offset or expanded?"""

from typing import Any

from kernvet.probes.probe import Probe, by_load
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

MOST_CASES = 32
TOTAL_LOAD = 12.0  # these cases share one envelope, and cost only their calls
LEAST_CASES = 4


class Layout(Probe):
    name, noun = "layout", "layout"
    least, effort = LEAST_CASES, 6.0

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"refusable": True}

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, min(count, MOST_CASES), TOTAL_LOAD, LEAST_CASES)
