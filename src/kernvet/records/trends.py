"""What got worse without a change of verdict. Each takes one case's attempts on one platform."""

from collections.abc import Sequence

from kernvet.records.attempts import FAULTY, Attempt
from kernvet.records.format import Fields
from kernvet.records.merging import rank
from kernvet.records.rates import rate

NOTABLE_ERROR = 0.25  # of the allowance: below this, another order of summation alone can double an error
LEAST_RISE = 0.1  # of the allowance: close to it, half of the room that is left is next to nothing
SLOWDOWN = 1.1  # two runs differ by more than the samples within each, which are all that their intervals know


def worst(attempts: Sequence[Attempt]) -> Attempt:
    return min(attempts, key=lambda attempt: (rank(attempt.verdict), kind(attempt)))


def kind(attempt: Attempt) -> str:
    return f"{attempt.failure.verdict} ({attempt.failure.probe})" if attempt.failure else attempt.verdict


def change(base: Sequence[Attempt], new: Sequence[Attempt]) -> Fields | None:
    """Of a case that fails on both sides: a kind of failure that BASE never had, or a rate beyond its interval."""
    before, after = ([attempt for attempt in side if attempt.verdict in FAULTY] for side in (base, new))
    kinds = set(map(kind, before))
    if unseen := [attempt for attempt in after if kind(attempt) not in kinds]:
        return {"base": kind(worst(before)), "new": kind(worst(unseen))}
    if len(before) < len(base) and rate("", len(after), len(new)).low > rate("", len(before), len(base)).high:
        return {"base": f"{len(before)} of {len(base)} runs", "new": f"{len(after)} of {len(new)} runs"}
    return None


def drift(base: Sequence[Attempt], new: Sequence[Attempt]) -> Fields | None:
    """The error doubled, or took half of the room that was left. Of repeats, NEW's least against BASE's greatest."""
    after = min([attempt.error for attempt in new if attempt.error is not None], default=0.0)
    if after < NOTABLE_ERROR or not (errors := [attempt.error for attempt in base if attempt.error is not None]):
        return None
    before = max(errors)
    needed = max(LEAST_RISE * max(before, 1.0), min(before, (1 - before) / 2))
    return {"base": before, "new": after} if needed <= after - before < float("inf") else None


def slowdown(base: Sequence[Attempt], new: Sequence[Attempt]) -> Fields | None:
    """The speedup is steadier than seconds on a busy machine. But it also falls when the reference gets quicker."""
    before, after = [a.speed for a in base if a.speed], [a.speed for a in new if a.speed]
    if not (before and after) or max([s.high for s in after]) * SLOWDOWN >= min([s.low for s in before]):
        return None
    slowest, quickest = min(before), max(after)
    alike = len({a.device for a in (*base, *new)}) == 1 and len({s.baseline for s in (*before, *after)}) == 1
    if not alike or quickest.seconds <= slowest.seconds or not quickest.median > 0:
        return None
    return {"base": slowest.median, "new": quickest.median, "factor": slowest.median / quickest.median}
