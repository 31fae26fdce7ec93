"""What a worker says of its time is held to the judge's own clock, and to physics.

Both sides get the same inputs and return outputs of the same size, so the judge's clock should exceed their own by as
much. What the candidate's exceeds it by beyond that was hidden from its timer.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernvet.timing.paired import interval
from kernvet.timing.samples import Sample, SamplePair

DOUBT = 0.5  # of the baseline's own overhead: the two sides leave the caches in other states
DOUBT_SECONDS = 1e-4  # for each turn
CLOCKS_DIFFER = 1.05  # a device's clock and the host's may run at slightly different rates
GATHER_SECONDS = 3e-8  # for each element of an output that is not contiguous
FASTER_THAN_MEMORY = 32  # no cache takes writes so many times faster than a large copy runs
LEAST_SECONDS = 2e-8  # no Python call is shorter


@dataclass(frozen=True)
class Hidden:
    seconds: float = 0.0  # in each call
    gross: bool = False  # it is more than the time reported, and more than all of the baseline's overhead


def hidden(pairs: Sequence[SamplePair]) -> Hidden:
    return max((_by(clock, pairs) for clock in ("enclosed", "whole")), key=lambda found: (found.gross, found.seconds))


def _by(clock: str, pairs: Sequence[SamplePair]) -> Hidden:
    ours, theirs = ([getattr(pair[side], clock) - sum(pair[side].reported) for pair in pairs] for side in (0, 1))
    excess, overhead = [b - a for a, b in zip(ours, theirs, strict=True)], statistics.median(ours)
    least, reported = interval(excess)[0], statistics.median(sum(candidate.reported) for _, candidate in pairs)
    gathering = GATHER_SECONDS * max(candidate.strided for _, candidate in pairs)
    if least <= DOUBT * overhead + DOUBT_SECONDS + gathering:
        return Hidden()
    return Hidden(statistics.median(excess) / len(pairs[0][1].reported), least > max(reported, overhead))


def forged(sample: Sample, calls: int) -> str:
    """Why no clock could have given these times, if so."""
    times = sample.reported
    if not isinstance(times, list) or len(times) != calls or not all(type(t) is float and t >= 0 for t in times):
        return f"its worker reported {times!r:.60} as the times of {calls} calls"
    if sum(times) > CLOCKS_DIFFER * sample.enclosed + DOUBT_SECONDS:
        return f"its worker reported {sum(times):.3g} s for calls that ended within {sample.enclosed:.3g} s"
    return ""


def floor(written_bytes: int, bandwidth: float) -> float:
    """The least time in which a call can write so much."""
    return max(LEAST_SECONDS, written_bytes / (FASTER_THAN_MEMORY * bandwidth))
