"""Times two sides in turns, so that whatever slows the machine slows both."""

import math
import random
import statistics
import time
from collections.abc import Callable

from kernvet.results import Speedup

CONFIDENCE = 0.95
LEAST_PAIRS = 6  # the fewest whose extremes hold the median with that confidence
SETTLED_PAIRS = 12  # fewer can agree closely by luck
MOST_PAIRS = 200
NARROW = 1.05  # sampling ends when the interval's ends are this close
BUDGET_SECONDS = 0.5
SAMPLE_SECONDS = 0.002  # short calls are repeated for this long, to outlast the wake-up of the process
MOST_CALLS = 50
CLOCK_TICK = 1e-9

Side = Callable[[int], float]  # makes that many calls, and returns the median time of one


def interval(values: list[float]) -> tuple[float, float]:
    """The narrowest pair of order statistics that holds the median with CONFIDENCE, whatever the distribution."""
    count, ordered = len(values), sorted(values)
    rank, tail = 0, 1 / 2**count
    while tail + math.comb(count, rank + 1) / 2**count <= (1 - CONFIDENCE) / 2:
        rank += 1
        tail += math.comb(count, rank) / 2**count
    return ordered[rank], ordered[-1 - rank]


def compare(reference: Side, candidate: Side, seed: int, clock: Callable[[], float] = time.monotonic) -> Speedup:
    sides, order = (reference, candidate), random.Random(seed)
    for side in sides:
        side(1)  # warms up
    slower = max(side(1) for side in sides)
    calls = max(1, min(MOST_CALLS, int(SAMPLE_SECONDS / max(slower, CLOCK_TICK))))
    times: tuple[list[float], list[float]] = ([], [])
    ratios: list[float] = []
    deadline = clock() + BUDGET_SECONDS
    while len(ratios) < LEAST_PAIRS or not (clock() > deadline or _settled(ratios)):
        for at in order.sample((0, 1), 2):
            times[at].append(max(sides[at](calls), CLOCK_TICK))
        ratios.append(times[0][-1] / times[1][-1])
    medians = [statistics.median(side) for side in times]
    return Speedup(statistics.median(ratios), *interval(ratios), medians[0], medians[1], len(ratios))


def _settled(ratios: list[float]) -> bool:
    low, high = interval(ratios)
    return len(ratios) >= MOST_PAIRS or (len(ratios) >= SETTLED_PAIRS and high <= NARROW * low)
