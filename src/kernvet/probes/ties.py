"""Is it right when what the reference ranks has equal values, or equal rows?"""

from kernvet.probes.probe import Probe, by_load
from kernvet.probes.trial import Trial

TOTAL_LOAD = 3.0


class Ties(Probe):
    name, noun = "ties", "kind"
    least, effort = 1, 3.0

    def affordable(self, trial: Trial, count: int) -> int:
        return by_load(trial, count, TOTAL_LOAD, 1)
