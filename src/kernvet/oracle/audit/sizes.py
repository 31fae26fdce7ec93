"""The sizes at which a harness is played. What an absolute tolerance lets through depends on them."""

import math

from kernvet.oracle.sizes.budget import AS_GIVEN, ONE_CASE, Budget
from kernvet.oracle.sizes.reduction import LEAST_BATCH, Sizes
from kernvet.runtime.channel import Message

AMPLE = 2**24  # of work: a larger batch than this allows tells little more
NEARLY_FREE = 1.5  # times the work of the smallest batch, where the weights are most of it
SPAN = 8  # between the two sizes from which a trend is taken


def chosen(budget: Budget) -> Message:
    """`sizes` to play at; and if any is cut, a `pair` of sizes, and how many such steps `reach` the given ones.

    A harness needs no envelope, so it can afford to keep sizes that `check` cuts.
    """
    checked, batch = budget.sizes(), budget.reduction.batch
    cuts = budget.reduction.batch_cuts() if checked else []
    if batch and cuts and (least := budget.work(cuts[-1])) <= ONE_CASE:
        sizes = next(cut for cut in cuts if budget.work(cut) <= max(AMPLE, NEARLY_FREE * least))
        return _told(budget, sizes, *_by_batch(budget, checked, batch, sizes[batch])) | {"batch": batch}
    if not checked or budget.work({}) <= ONE_CASE:
        return _told(budget, {}, [], 0.0)
    sizes = budget.fit(AS_GIVEN)
    smaller = budget.share_of(sizes, 1 / SPAN)
    step = math.log(budget.work(sizes) / budget.work(smaller))
    reach = math.log(budget.work({}) / budget.work(sizes)) / step if step > 0 else 0.0
    return _told(budget, sizes, [smaller, sizes] if reach else [], reach)


def _by_batch(budget: Budget, checked: Sizes, batch: str, used: int) -> tuple[list[Sizes], float]:
    given = budget.reduction.given[batch]
    large = min(given, max(SPAN * LEAST_BATCH, checked.get(batch, 0)))
    small = max(LEAST_BATCH, large // SPAN)
    pair = [checked | {batch: small}, checked | {batch: large}]
    if any(budget.work(sizes) > ONE_CASE for sizes in pair):
        return [], 0.0
    return pair, math.log(given / used) / math.log(large / small)


def _told(budget: Budget, sizes: Sizes, pair: list[Sizes], reach: float) -> Message:
    return {"sizes": sizes, "load": budget.work(sizes) / AS_GIVEN, "pair": pair, "reach": reach, "batch": None}
