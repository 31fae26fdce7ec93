"""Looks of the wrong values: poison, zeros, a factor or an offset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.contracts.comparison import FINITE_BYTE, JUNK_WORD, NAN_BYTE
from kernvet.contracts.diagnosis.evidence import CHANCE, LEAST_GAIN, SAMPLE, Evidence, Look, shares, unravelled
from kernvet.numerics.formats import finite_part, is_discrete

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
LEAST_MATCHES = {1: 8, 2: 2, 4: 1, 8: 1}  # by bytes an element: a narrow one can hold the pattern by chance
FAR_OUT = 4.0  # times the largest right value: one 16-bit match that far out is no chance either
ADDED_TO = 1e-4  # relative: what a few thousand additions to the finite pattern can lose
DISCRETE_ZEROS = 1 / 4  # a wrong integer is taken to be zero at least this often
SCREEN = 4.0  # times the limit: a guess that leaves this much near the worst element is not tried on the rest
DIGITS = 3  # of an offset, or of a factor's distance from 1


# Wrong elements that hold what the memory held before: the worker's poison, or zero.


def unwritten(evidence: Evidence, wrong: Tensor) -> Look | None:
    """`wrong` is the evidence's own mask, unless the output has several right answers."""
    if not wrong.any() or not (_holds_poison(evidence, wrong) or _added_to_poison(evidence, wrong)):
        return None
    return Look("unwritten", f"{_subject(wrong)} never written, or computed from memory that never was")


def zero(evidence: Evidence) -> Look | None:
    if not evidence.count or evidence.values[evidence.wrong].any():
        return None
    usual = float((evidence.right == 0).double().mean())  # behind a ReLU or a mask, any wrong value may be zero
    usual = max(usual, DISCRETE_ZEROS) if is_discrete(evidence.raw.dtype) else usual
    if usual and -evidence.count * math.log(usual) < CHANCE:
        return None
    if not evidence.values.any():
        return Look("zero", "the whole output is zero")
    if not evidence.rest_is_inside(evidence.values == 0):
        return None
    return Look("zero", f"{'the wrong element is' if evidence.count == 1 else 'every wrong element is'} exactly zero")


def _subject(wrong: Tensor) -> str:
    if wrong.all():
        return "the output was"
    return "the wrong element was" if wrong.sum() == 1 else "the wrong elements were"


def _holds_poison(evidence: Evidence, wrong: Tensor) -> bool:
    raw = evidence.raw.resolve_conj()
    raw = torch.view_as_real(raw) if raw.is_complex() else raw
    size = raw.element_size()
    bits = raw.view(BITS[size])[wrong]
    for pattern in _patterns(raw.dtype):
        words = torch.tensor(list(pattern), dtype=torch.uint8, device=bits.device).view(BITS[size]).unique()
        if not (torch.isin(bits[:1], words).all() and torch.isin(bits, words).all()):
            continue
        if size == 1:  # one byte of the junk word is 127, where integers saturate: all four must show
            return len(bits) >= LEAST_MATCHES[size] and len(bits.unique()) == len(words)
        near = evidence.values[wrong].abs() <= FAR_OUT * finite_part(evidence.right).abs().max()
        return len(bits) >= LEAST_MATCHES[size] or not near.any()
    return False


def _patterns(dtype: torch.dtype) -> list[bytes]:
    """Eight bytes of each pattern that this dtype has no other reason to hold.

    All ones are -1 or the maximum as an integer, an overflow in 8-bit floats, and what torch on a CPU makes of every
    NaN that it converts to bfloat16.
    """
    all_ones = [] if is_discrete(dtype) or dtype == torch.bfloat16 else [bytes([NAN_BYTE]) * 8]
    return [*all_ones, bytes([FINITE_BYTE]) * 8, JUNK_WORD.to_bytes(4, "little") * 2]


def _added_to_poison(evidence: Evidence, wrong: Tensor) -> bool:
    """The right value plus the finite pattern, as atomic additions into an output that was not cleared leave."""
    if evidence.raw.dtype != torch.float32:
        return False
    poison = float(torch.full((4,), FINITE_BYTE, dtype=torch.uint8).view(torch.float32))
    right = evidence.right[wrong]
    return bool((((evidence.values[wrong] - right - poison).abs() <= ADDED_TO * poison) & (right.abs() < poison)).all())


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
