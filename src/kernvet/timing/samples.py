"""One side's turn, by its own clock and by the judge's."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

WAKING_SECONDS, WAKING_CALLS = 0.0005, 8  # the most that a turn's first call may lose to cold caches
CLOCK_TICK = 1e-9  # so that no ratio divides by zero


@dataclass(frozen=True)
class Sample:
    reported: Sequence[float]  # for each call, as the worker says
    enclosed: float  # the judge's clock around the calls
    whole: float  # and around their inputs' and outputs' transport too
    strided: int = 0  # elements of the turn's outputs that had to be gathered, which takes longer than a plain copy

    @cached_property
    def seconds(self) -> float:
        """Of one call. A median would let one call of the turn do the others' work."""
        first, *others = self.reported
        usual = statistics.median(self.reported)
        woken = min(first, max(usual, first - min(WAKING_SECONDS, WAKING_CALLS * usual)))
        return max(CLOCK_TICK, (woken + sum(others)) / len(self.reported))


SamplePair = tuple[Sample, Sample]  # the baseline's, and the candidate's
