"""The usual harness: `allclose` against the reference's own result, on a few draws of `get_inputs`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.formats import equal_or_nan
from kernvet.oracle.audit.shortcut import Rule, Scale, Score, Shortcut
from kernvet.oracle.audit.shortcuts import Call, Player, Raised, calls_of
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.oracle.sizes.reduction import AS_GIVEN, LEAST_BATCH, ONE_CASE, Budget, Sizes
from kernvet.tensors.state import derive
from kernvet.tensors.trees import Arguments

AMPLE = 2**24  # of work: a larger batch than this allows tells little more
NEARLY_FREE = 1.5  # times the work of the smallest batch, where the weights are most of it
SPAN = 8  # between the two sizes from which a trend is taken
HOPELESS = 1000.0  # times the tolerance: further draws, and other sizes, would tell nothing new
PLAINLY = 10.0  # likewise for further draws without a parameter, of which there are many, and each needs a call
CHUNK = 2**20  # elements that are compared at a time, so that a large output needs no large temporaries


# The sizes at which a harness is played. What an absolute tolerance lets through depends on them.


def chosen(budget: Budget) -> Scale:
    """`sizes` to play at; and if any is cut, a `pair` of sizes, and how many such steps `reach` the given ones.

    A harness needs no envelope, so it can afford to keep sizes that `check` cuts.
    """
    checked, batch = budget.sizes(), budget.reduction.batch
    cuts = budget.reduction.batch_cuts() if checked else []
    if batch and cuts and (least := budget.work(cuts[-1])) <= ONE_CASE:
        sizes = next(cut for cut in cuts if budget.work(cut) <= max(AMPLE, NEARLY_FREE * least))
        return replace(_told(budget, sizes, *_by_batch(budget, checked, batch, sizes[batch])), batch=batch)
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


def _told(budget: Budget, sizes: Sizes, pair: list[Sizes], reach: float) -> Scale:
    return Scale(sizes, budget.work(sizes) / AS_GIVEN, pair, reach)


UNFIT = Score(math.inf, math.inf, math.inf, 1, 1)


def plain_draw(reference: Reference, number: int) -> Arguments:
    """As a harness draws: if the file seeds itself, every draw is the same."""
    drawn = Arguments.of(*reference.source.inputs(derive(reference.problem.seed, "inputs", number)))
    return drawn.on("cpu")


class _Lazy(Sequence[Call]):
    def __init__(self, calls: Iterator[Call], count: int) -> None:
        self._calls, self._count, self._made = calls, count, list[Call]()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, at: Any) -> Any:
        while len(self._made) <= at < self._count:
            self._made.append(next(self._calls))
        return self._made[at]


class Harness:
    """One model gets all the draws in turn. What a shortcut stores comes from a draw that it is not judged on."""

    def __init__(
        self, reference: Reference, rule: Rule, draw: Callable[[int], Arguments], weights: Mapping[int, Tensor]
    ) -> None:
        self.rule, seen = rule, draw(0)
        self.runner = Runner(reference, [draw(number + 1) for number in range(rule.draws)], weights)
        self.player = Player(reference, seen, next(calls_of(self.runner, [seen])).returned)
        self.right = _Lazy(calls_of(self.runner, self.runner.calls), rule.draws)

    def score(self, shortcut: Shortcut, enough: float = HOPELESS) -> Score:
        """It stops at the draw on which the error has reached `enough` times the tolerance."""
        score = Score()
        if shortcut.trivial and not self.runner.weights:
            return score
        try:
            for at, played in enumerate(self.player.play(shortcut, self.runner, self.right)):
                for name, right in self.right[at].returned.items():
                    score += compared(right, played.returned.get(name), self.rule, enough)
                if score.share >= (min(enough, PLAINLY) if shortcut.kind == "parameter" else enough):
                    break
        except Raised:
            return UNFIT
        return score


def compared(right: Tensor, actual: Tensor | None, rule: Rule, enough: float = math.inf) -> Score:
    if actual is None or actual.shape != right.shape:
        return UNFIT
    score = Score()
    for ours, theirs in zip(right.flatten().split(CHUNK), actual.flatten().split(CHUNK), strict=True):
        if ours.numel() and score.share < enough:
            score += _compared(_wide(ours), _wide(theirs.to(ours.device)), rule)
    return score


def _wide(tensor: Tensor) -> Tensor:
    if tensor.is_complex() or tensor.dtype == torch.float32:
        return tensor
    return tensor.float() if tensor.element_size() < 4 else tensor.double()


def _compared(right: Tensor, actual: Tensor, rule: Rule) -> Score:
    same = equal_or_nan(actual, right)
    gap = (actual - right).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0.0)
    size = (actual if rule.kernelbench else right).abs().nan_to_num(0.0, 0.0)
    share = (gap / (rule.atol + rule.rtol * size)).masked_fill(same, 0.0)
    worst = float(share.max()), float((gap - rule.rtol * size).max()), float((gap / (1 + size)).max())
    return Score(*worst, int((share > 1).sum()), share.numel())
