"""Values that are right but for a factor or an offset: one for all, one a row, or one for each index of an axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.contracts.looks.evidence import LEAST_GAIN, SAMPLE, Evidence, Look, shares, unravelled
from kernvet.numerics.formats import finite_part, is_discrete

SCREEN = 4.0  # times the limit: a guess that leaves this much near the worst element is not tried on the rest
DIGITS = 3  # of an offset, or of a factor's distance from 1


@dataclass(frozen=True)
class Fit:
    word: str
    amounts: Tensor  # one a group
    left: Tensor  # the errors once it is undone, as shares of their limits


def scaled(evidence: Evidence) -> Look | None:
    if evidence.raw.numel() < 2:
        return None
    near = evidence.cropped(_around_worst(evidence))
    for over, group in _groupings(evidence.raw.shape):
        over = (*over, *range(evidence.raw.dim(), evidence.values.dim()))
        likely = [word for word in ("factor", "offset") if _fit(near, word, over).left.abs().max() <= SCREEN]
        if not likely:
            continue
        groups = evidence.telling.sum(over, keepdim=True) > 0
        fits = sorted((_fit(evidence, word, over) for word in likely), key=lambda fit: float(fit.left.norm()))
        if len(fits) == 2 and fits[1].left.norm() <= LEAST_GAIN * fits[0].left.norm():
            return None  # the right values are so alike that a factor cannot be told from an offset
        if evidence.explained(fits[0].left, int(groups.sum())):
            return Look(fits[0].word, _sentence(fits[0].word, fits[0].amounts[groups], group))
    return None


def _groupings(shape: torch.Size) -> Iterator[tuple[tuple[int, ...], str]]:
    """The axes along which one number holds, and what it is then a number for. Fewest numbers first."""
    axes = tuple(range(len(shape)))
    long = [axis for axis in axes if shape[axis] > 1]
    if long:
        yield axes, ""
    for kept in sorted(long, key=lambda axis: shape[axis]) if len(long) > 1 else ():
        is_row = long == [kept, axes[-1]]
        yield tuple(axis for axis in axes if axis != kept), "row" if is_row else f"index of axis {kept}"
    if len(long) > 2 and shape[-1] > 1:
        yield axes[-1:], "row"


def _around_worst(evidence: Evidence) -> tuple[slice, ...]:
    shape = evidence.values.shape
    side = max(2, round(SAMPLE ** (1 / max(1, sum(length > 1 for length in shape)))))
    worst = unravelled(evidence.errors.abs().argmax(), shape)
    starts = [max(0, min(int(at), length - side)) for at, length in zip(worst, shape, strict=True)]
    return tuple(slice(start, start + side) for start in starts)


def _fit(evidence: Evidence, word: str, over: tuple[int, ...]) -> Fit:
    """Least squares, with each element weighed by its limit."""
    values, right, limit = evidence.values, evidence.right, evidence.limit
    if word == "offset" and not is_discrete(evidence.raw.dtype):  # the sum is rounded at its own size
        limit = limit + finite_part(values).abs() * torch.finfo(evidence.raw.dtype).eps
    judged = limit.isfinite() & right.isfinite()
    basis = finite_part((right if word == "factor" else 1.0) / limit) * judged
    size = basis.abs().amax(over, keepdim=True)
    basis = finite_part(basis / size)
    pull = (basis * finite_part((values - right) / limit)).sum(over, keepdim=True)
    amounts = finite_part(pull / basis.square().sum(over, keepdim=True) / size)
    if word == "factor":
        return Fit(word, 1 + amounts, shares(values / (1 + amounts), right, limit))
    return Fit(word, amounts, shares(values - amounts, right, limit))


def _sentence(word: str, amounts: Tensor, group: str) -> str:
    low, high = (_spell(word, float(end)) for end in amounts.aminmax())
    verb = "times" if word == "factor" else "plus"
    if not group:
        amount = f"minus {low[1:]}" if word == "offset" and low.startswith("-") else f"{verb} {low}"
        return f"the candidate gives the right values {amount}"
    extent = low if low == high else f"from {low} to {high}"
    return f"the candidate gives the right values {verb} one {word} for each {group} ({extent} where they are off)"


def _spell(word: str, amount: float) -> str:
    if word == "offset" or amount == 1:
        return f"{amount:.{DIGITS + 1}g}"
    return f"{amount:.{DIGITS + 1 + max(0, -math.ceil(math.log10(abs(amount - 1))))}g}"
