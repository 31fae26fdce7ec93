"""Shrinks the mask of an output's wrong elements to a few rows of digits."""

import torch
from torch import Tensor

ROWS, COLUMNS = 8, 48  # fits under a finding in an 80-column terminal
FULL = 9  # the digit of a cell in which every element is wrong


def chart(wrong: Tensor) -> tuple[tuple[str, ...], str]:
    """The map and its legend. Of more than two axes, it shows those along which the errors vary most."""
    if not 1 < int(wrong.sum()) < wrong.numel():
        return (), ""
    long = [axis for axis, length in enumerate(wrong.shape) if length > 1]
    shown = sorted(sorted(long, key=lambda axis: (_unevenness(wrong, axis), axis))[-2:])
    counts = _counts(wrong, shown).reshape(-1, wrong.shape[shown[-1]])
    cells, sizes = _binned(counts), _binned(torch.full_like(counts, wrong.numel() // counts.numel()))
    digits = torch.where(cells == sizes, FULL, ((FULL - 1) * cells + sizes - 1) // sizes)
    directions = zip(("down", "across")[-len(shown) :], shown, strict=True)
    legend = ", ".join(f"{way}: axis {axis} (0 to {wrong.shape[axis] - 1})" for way, axis in directions)
    return tuple("".join(map(str, row)) for row in digits.tolist()), legend


def _counts(wrong: Tensor, kept: list[int]) -> Tensor:
    others = [axis for axis in range(wrong.dim()) if axis not in kept]
    return wrong.sum(others) if others else wrong.long()


def _unevenness(wrong: Tensor, axis: int) -> float:
    """How much the share of wrong elements varies along an axis, beyond what scattering them would give."""
    each = wrong.numel() / wrong.shape[axis]
    share = _counts(wrong, [axis]).double() / each
    return max(0.0, float(share.var(correction=0) - 2 * share.mean() * (1 - share.mean()) / each))


def _binned(counts: Tensor) -> Tensor:
    for axis, most in ((1, COLUMNS), (0, ROWS)):
        length = counts.shape[axis]
        bins = torch.arange(length, device=counts.device) * min(most, length) // length
        counts = torch.zeros_like(counts.narrow(axis, 0, min(most, length))).index_add_(axis, bins, counts)
    return counts
