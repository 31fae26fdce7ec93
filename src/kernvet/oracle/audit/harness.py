"""The usual harness: `allclose` against the reference's own result, on a few draws of `get_inputs`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.formats import equal_or_nan
from kernvet.oracle.audit.playing import Call, Player, Raised, calls_of
from kernvet.oracle.audit.shortcut import Shortcut
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.runtime.seeding import derive
from kernvet.runtime.trees import Arguments

HOPELESS = 1000.0  # times the tolerance: further draws, and other sizes, would tell nothing new
PLAINLY = 10.0  # likewise for further draws without a parameter, of which there are many, and each needs a call
CHUNK = 2**20  # elements that are compared at a time, so that a large output needs no large temporaries


@dataclass(frozen=True)
class Rule:
    atol: float
    rtol: float
    draws: int
    kernelbench: bool  # which gives the candidate's result to `allclose` second, so that `rtol` scales with that


@dataclass(frozen=True)
class Score:
    share: float = 0.0  # the worst error, as a share of the tolerance
    atol: float = 0.0  # the least at which it would pass, beside the rule's rtol
    both: float = 0.0  # the least at which it would pass, as atol and rtol alike
    outside: int = 0
    elements: int = 0

    def __add__(self, other: "Score") -> "Score":
        worst = max(self.share, other.share), max(self.atol, other.atol), max(self.both, other.both)
        return Score(*worst, self.outside + other.outside, self.elements + other.elements)


UNFIT = Score(math.inf, math.inf, math.inf, 1, 1)


def plain_draw(reference: Reference, number: int) -> Arguments:
    """As a harness draws: if the file seeds itself, every draw is the same."""
    drawn = Arguments.of(*reference.file.arguments("get_inputs", derive(reference.problem.seed, "inputs", number)))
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
