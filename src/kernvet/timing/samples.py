"""One side's turn, by its own clock and by the judge's."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

WAKING_SECONDS = 0.0005  # what a turn's first call may lose to cold caches
CLOCK_TICK = 1e-9


@dataclass(frozen=True)
class Sample:
    reported: Sequence[float]  # for each call, as the worker says
    enclosed: float  # the judge's clock around the calls
    whole: float  # and around their inputs' and outputs' transport too

    @property
    def seconds(self) -> float:
        """Of one call. A median would let one call of the turn do the others' work."""
        first, *others = self.reported
        woken = min(first, max(statistics.median(self.reported), first - WAKING_SECONDS))
        return max(CLOCK_TICK, (woken + sum(others)) / len(self.reported))


Pair = tuple[Sample, Sample]  # the baseline's, and the candidate's
