"""Holds an output against the reference's own, at a size where no envelope fits and no batch can be cut.

The allowance is what the envelope gives at the reduced size, and what longer sums can add to that. It can show that
an output is right, or that it is grossly wrong. Between the two, it cannot tell.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.contracts.close import MAX_Z
from kernvet.contracts.compare import FIRST_RUNS, GROSS_ELEMENTS, GROSS_ERROR, GROSS_SCORE, HOPELESS_ERROR
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.result import Code, Mismatch
from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.formats import as_real, equal_or_nan, finite_part, is_discrete

PIECE = 2**22  # elements that are compared at a time
GROSS_SHARE = 1e-3  # fewer elements may each be ill conditioned, as a quotient is whose divisor nearly cancels
CARRIED = "at the given size no envelope fits, so {} was held to the reference's own result, within {:.2g} of its size"
UNTOLD = "no envelope fits at the given size to tell whether that is rounding"


@dataclass
class Gap:
    """Of one output. An error is measured beside its element's size and the output's typical one, together."""

    worst: float = 0.0
    place: int = 0
    gross: int = 0


def judge(own: Mapping[str, Tensor], actual: Mapping[str, Tensor], envelope: Envelope, longest: float) -> Comparison:
    """`envelope` is the reduced problem's. `longest` counts the terms of the longest sum at the given size."""
    bands, smooth = envelope.bands(FIRST_RUNS), not (envelope.truth.picks or envelope.truth.edges)
    found = [_of_output(name, tensor, actual[name], bands.get(name), longest, smooth) for name, tensor in own.items()]
    worst = min(found, key=lambda each: (list(Standing).index(each.standing), -each.score))
    gaps = tuple(gap for each in found for gap in each.gaps)
    return Comparison(Standing.INSIDE, worst.score, gaps=gaps) if worst.standing is Standing.INSIDE else worst


def _of_output(name: str, own: Tensor, actual: Tensor, band: Band | None, longest: float, smooth: bool) -> Comparison:
    allowed = 0.0 if band is None or is_discrete(own.dtype) else _allowance(band, longest)
    gap = _gap(own, actual, gross=max(GROSS_ERROR, GROSS_SCORE * allowed))
    if not gap.worst:
        return Comparison(Standing.INSIDE)
    if gap.worst <= allowed <= HOPELESS_ERROR:
        return Comparison(Standing.INSIDE, gap.worst / allowed, gaps=((Code.ENVELOPE, CARRIED.format(name, allowed)),))
    index = tuple(int(at) for at in torch.unravel_index(torch.tensor(gap.place, device="cpu"), own.shape or (1,)))[
        : own.dim()
    ]
    values = [float(as_real(tensor[index]).flatten()[0]) for tensor in (own, actual)]
    if gap.gross >= max(GROSS_ELEMENTS, own.numel() * (GROSS_SHARE if smooth else 1 / 2)):
        told = f"{gap.gross:,} of {own.numel():,} elements are far from the reference's own result"
        return Comparison(Standing.OUTSIDE, math.inf, (Mismatch(name, told, index, values[0], values[1]),))
    told = f"differs from the reference's own result by up to {gap.worst:.2g} of its size"
    return Comparison(Standing.UNCLEAR, mismatches=(Mismatch(name, told),), reason=f"{name} {told}, and {UNTOLD}")


def _allowance(band: Band, longest: float) -> float:
    """A sum in any order errs as a random walk does, in float32 at the least."""
    exact = finite_part(band.exact)
    size = (exact.abs() + _typical(exact)).clamp(min=torch.finfo(torch.float64).tiny)
    own = finite_part(as_real(band.own) - band.exact).abs()
    reduced = (
        float((finite_part(MAX_Z * band.sigma + own) / size).masked_fill(band.free, 0).max()) if exact.numel() else 0
    )
    return reduced + min(torch.finfo(band.own.dtype).eps, torch.finfo(torch.float32).eps) * math.sqrt(longest)


def _typical(tensor: Tensor) -> float:
    """The root mean square of all but the largest size, which may be a mask's -1e9 and would hide every error."""
    top = max((float(finite_part(as_real(piece)).abs().max()) for piece in _pieces(tensor)), default=0.0)
    squares, count = 0.0, 0
    for sizes in (as_real(piece).abs() for piece in _pieces(tensor)):
        kept = sizes < top
        squares, count = squares + float(sizes.where(kept, 0).square().sum()), count + int(kept.sum())
    return math.sqrt(squares / max(1, count))


def _gap(own: Tensor, actual: Tensor, gross: float) -> Gap:
    """Where the reference's own result has overflowed, or is NaN, nothing shows that another is wrong."""
    gap, typical, start = Gap(), _typical(own), 0
    for ours, theirs in zip(_pieces(own), _pieces(actual), strict=True):
        first, second = (as_real(piece).reshape(len(piece), -1) for piece in (ours, theirs.to(ours.device)))
        errors = ((second - first).abs() / (first.abs() + typical)).nan_to_num(math.inf, math.inf)
        errors = errors.masked_fill(equal_or_nan(first, second), 0).amax(1)
        gap.gross += int(((errors > gross) & (first < math.inf).all(1)).sum())
        if (worst := float(errors.max())) > gap.worst:
            gap.worst, gap.place = worst, start + int(errors.argmax())
        start += len(ours)
    return gap


def _pieces(tensor: Tensor) -> Iterator[Tensor]:
    """Flat and in order, however it lies in memory, and without a copy of the whole."""
    if tensor.numel() <= PIECE:
        yield from filter(len, [tensor.reshape(-1)])
    else:
        for part in tensor.split(max(1, PIECE * len(tensor) // tensor.numel())):
            yield from _pieces(part[0] if len(part) == 1 else part)
