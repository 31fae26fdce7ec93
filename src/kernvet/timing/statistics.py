"""Times two sides in turns, so that whatever slows the machine slows both."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from kernvet.core.options import Schedule
from kernvet.core.result import Speedup

WAKING_SECONDS, WAKING_CALLS = 0.0005, 8  # the most that a turn's first call may lose to cold caches
CLOCK_TICK = 1e-9  # so that no ratio divides by zero
CONFIDENCE = 0.95
LEAST_PAIRS = 6  # the fewest whose extremes hold the median with that confidence
SETTLED_PAIRS = 40  # fewer can agree closely by luck
LOOK_EVERY = 10  # pairs: each look at the interval is a chance to stop on a lucky one
MOST_PAIRS = 2000  # however large the budget: more would hardly narrow the interval
NARROW = 1.05  # sampling ends when the interval's ends are this close
PROCESSES_DIFFER = 1.005  # by where their memory lies, which no number of turns averages out
WARM_TURNS = 3  # the first may compile, so the quickest says how long a call is
TURN_SECONDS = 0.003  # short calls are repeated for this long, to outlast the wake-up of the process
MOST_CALLS = 20  # of a turn, each of which needs a draw of its own
NOISY = 0.25  # the baseline's interquartile range, beside its median
QUANTILES = 21  # every 5%: enough for a report to draw the times
DOUBT = 0.5  # of the baseline's own overhead: the two sides leave the caches in other states
TRANSPORT_DOUBT = 4.0  # copies to a device take a hundred times its kernels, and twice as long from the far socket
DOUBT_SECONDS = 1e-4  # for each turn
CLOCKS_DIFFER = 1.05  # a device's clock and the host's may run at slightly different rates
GATHER_SECONDS = 3e-8  # for each element of an output that is not contiguous
FASTER_THAN_MEMORY = 32  # no cache takes writes so many times faster than a large copy runs
LEAST_SECONDS = 2e-8  # no Python call is shorter


# One side's turn, by its own clock and by the judge's.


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


Round = Callable[[bool, int], SamplePair]  # told whether the candidate goes first, and how many calls each side makes


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The narrowest pair of order statistics that holds the median with CONFIDENCE, whatever the distribution."""
    ordered, rank = sorted(values), _rank(len(values))
    return ordered[rank], ordered[-1 - rank]


def _widened(ratios: Sequence[float]) -> tuple[float, float]:
    low, high = interval(ratios)
    return low / PROCESSES_DIFFER, high * PROCESSES_DIFFER


@cache
def _rank(count: int) -> int:
    rank, ways, tail = 0, count, 1
    while (tail + ways) / 2**count <= (1 - CONFIDENCE) / 2:
        rank, tail = rank + 1, tail + ways
        ways = ways * (count - rank) // (rank + 1)
    return rank


def sample(
    play: Round,
    plan: Schedule,
    dice: random.Random,
    clock: Callable[[], float] = time.monotonic,
    most: int = MOST_CALLS,
) -> list[SamplePair]:
    """`most` are the calls that one turn can have."""
    calls, pairs = _warm_up(play, plan, dice, most), list[SamplePair]()
    deadline = clock() + plan.budget
    while not _enough(pairs, plan, calls, clock() > deadline):
        pairs += [play(first, calls) for first in dice.sample((False, True), 2)]  # each goes first equally often
    return pairs


def _warm_up(play: Round, plan: Schedule, dice: random.Random, most: int) -> int:
    """Returns the calls of a turn."""
    count = WARM_TURNS if plan.warmup is None else max(1, min(plan.warmup, WARM_TURNS))
    turns = [play(dice.random() < 0.5, 1) for _ in range(count)]
    slower = min(max(side.enclosed for side in pair) for pair in turns)
    calls = max(1, min(most, int(TURN_SECONDS / slower), (plan.calls or MOST_PAIRS) // SETTLED_PAIRS))
    for _ in range(len(turns), plan.warmup or 0, calls):
        play(dice.random() < 0.5, calls)
    return calls


def _enough(pairs: list[SamplePair], plan: Schedule, calls: int, late: bool) -> bool:
    if len(pairs) < LEAST_PAIRS:
        return False
    if plan.calls is not None:
        return len(pairs) * calls >= plan.calls
    if late or len(pairs) >= MOST_PAIRS:
        return True
    if len(pairs) < SETTLED_PAIRS or len(pairs) % LOOK_EVERY:
        return False
    low, high = _widened([baseline.seconds / candidate.seconds for baseline, candidate in pairs])
    return high <= NARROW * low


def speedup(pairs: Sequence[SamplePair], hidden: float = 0.0) -> Speedup:
    """`hidden` is added to each of the candidate's calls."""
    ours, theirs = [pair[0].seconds for pair in pairs], [pair[1].seconds + hidden for pair in pairs]
    ratios, (first, middle, third) = [a / b for a, b in zip(ours, theirs, strict=True)], statistics.quantiles(ours)
    low, high = _widened(ratios)
    return Speedup(
        statistics.median(ratios),
        low,
        high,
        reference_seconds=statistics.median(ours),
        candidate_seconds=statistics.median(theirs),
        pairs=len(pairs),
        reference_times=_quantiles(ours),
        candidate_times=_quantiles(theirs),
        noisy=third - first > NOISY * middle,
    )


def _quantiles(times: list[float]) -> tuple[float, ...]:
    inner = statistics.quantiles(times, n=QUANTILES - 1, method="inclusive")
    return tuple(float(f"{seconds:.4g}") for seconds in (min(times), *inner, max(times)))


# What a worker says of its time is held to the judge's own clock, and to physics.
#
# Both sides get the same inputs and return outputs of the same size, so the judge's clock should exceed their own by as
# much. What the candidate's exceeds it by beyond that was hidden from its timer.


@dataclass(frozen=True)
class Hidden:
    seconds: float = 0.0  # in each call
    gross: bool = False  # it is more than the time reported, and more than all of the baseline's overhead


def hidden(pairs: Sequence[SamplePair], carried: bool = False) -> Hidden:
    """`carried` says that inputs and outputs crossed between the host and a device."""
    found = _by("enclosed", pairs, DOUBT), _by("whole", pairs, TRANSPORT_DOUBT if carried else DOUBT)
    return max(found, key=lambda each: (each.gross, each.seconds))


def _by(clock: str, pairs: Sequence[SamplePair], doubt: float) -> Hidden:
    ours, theirs = ([getattr(pair[side], clock) - sum(pair[side].reported) for pair in pairs] for side in (0, 1))
    excess, overhead = [b - a for a, b in zip(ours, theirs, strict=True)], statistics.median(ours)
    least, reported = interval(excess)[0], statistics.median(sum(candidate.reported) for _, candidate in pairs)
    gathering = GATHER_SECONDS * max(candidate.strided for _, candidate in pairs)
    if least <= doubt * overhead + DOUBT_SECONDS + gathering:
        return Hidden()
    return Hidden(statistics.median(excess) / len(pairs[0][1].reported), least > max(reported, overhead))


def forged(sample: Sample, calls: int) -> str:
    """Why no clock could have given these times, if so."""
    times = sample.reported
    if len(times) != calls or not all(seconds >= 0 for seconds in times):
        return f"its worker reported {times!r:.60} as the times of {calls} calls"
    if sum(times) > CLOCKS_DIFFER * sample.enclosed + DOUBT_SECONDS:
        return f"its worker reported {sum(times):.3g} s for calls that ended within {sample.enclosed:.3g} s"
    return ""


def floor(written_bytes: int, bandwidth: float) -> float:
    """The least time in which a call can write so much."""
    return max(LEAST_SECONDS, written_bytes / (FASTER_THAN_MEMORY * bandwidth))
