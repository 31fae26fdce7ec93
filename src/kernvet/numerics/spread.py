"""The spread of each output element, from only a few noisy runs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.numerics.families import Family
from kernvet.numerics.formats import any_of, finite_part, is_finite, roundoff
from kernvet.numerics.ops import Op

SHRINKAGE = 2  # a row's own level counts as if it had this many more elements at the common level
MARGIN = 4.0  # a step may flip, and two scores may swap, within this many local errors
SHORT_FORMULA = 4.0  # roundings in the shortest honest formula for a computed value
ONE_SAMPLE = 4.0  # the log-mean of single squared errors is about this far below their mean


def typical_variance(variance: Tensor, value: Tensor) -> Tensor:
    """What the variance of elements like this one is: a fit of its logarithm by axis and by the size of the value.

    Zeros and non-finite entries take no part. Logarithms keep a few huge entries from loosening their whole row.
    """
    log_variance, log_size = variance.log().float(), value.abs().log().float()
    known = is_finite(log_variance)
    if not any_of(known):
        return torch.zeros_like(variance)
    level = _fit_by_axis(log_variance, known)
    known &= is_finite(log_size)
    excess = finite_part(log_size - _fit_by_axis(log_size, known))
    residue = finite_part(log_variance - level)
    slope = (residue * excess * known).sum() / ((excess.square() * known).sum() + 1)
    return (level + slope.clamp(0, 2) * excess.clamp(min=0)).double().exp()


def _fit_by_axis(values: Tensor, known: Tensor) -> Tensor:
    """The mean, plus a term for each row, each column, and each position along the middle axes."""
    values, weight, axes = finite_part(values), known.float(), list(range(values.dim()))
    level = (values * weight).sum() / weight.sum().clamp(min=1)
    for over in (axes[-1:], axes[:-1], *([a for a in axes if a != kept] for kept in axes[1:-1])):
        if over:
            pull = ((values - level) * weight).sum(over, keepdim=True)
            level = level + pull / (weight.sum(over, keepdim=True) + SHRINKAGE)
    return level


class Spread:
    """Running totals of the noisy runs' squared errors."""

    def __init__(self, exact: Tensor) -> None:
        self.exact, self.runs = exact, 0
        self.total, self.largest = torch.zeros_like(exact), torch.zeros_like(exact)
        self.unsettled = torch.zeros_like(exact, dtype=torch.bool)  # finite in some runs only

    def add(self, noisy: Tensor) -> None:
        self.runs += 1
        if noisy.shape != self.exact.shape:
            self.unsettled = torch.ones_like(self.unsettled)
            return
        square = (noisy - self.exact).square_()
        if not math.isfinite(square.sum()):
            square = finite_part(square)
            self.unsettled = self.unsettled | (is_finite(noisy) ^ is_finite(self.exact))
        self.total += square
        self.largest = torch.maximum(self.largest, square)

    def variance(self) -> Tensor:
        return self.total / self.runs

    def variance_without_largest(self) -> Tensor:
        return (self.total - self.largest).clamp(min=0) / (self.runs - 1)


# Discontinuities. Sampling misses a rare flip, so noisy runs put each operand a full margin off its exact value.


@dataclass
class Edge:
    """One operand of a discontinuity, as the exact run saw it."""

    exact: Tensor
    error: Tensor  # of the reference's own run
    dtype: torch.dtype
    tied: Tensor | None = None  # where it equals what it is compared with, as x does max(x): no rounding parts those

    def margin(self, noisy: Tensor) -> Tensor:
        """How far honest rounding can move the operand, given one noisy value of it. Zero for a raw input."""
        squares = finite_part(noisy - self.exact).square()
        own = finite_part(self.error).square()
        # Where the reference's own run is exact, what a noisy run has in a few elements is an earlier step's flips.
        if not own.any() and (torch.equal(self.exact.round(), self.exact) or (squares > 0).double().mean() < 1 / 2):
            return torch.zeros_like(self.exact)
        relative = max(torch.finfo(self.dtype).eps / 2, SHORT_FORMULA * roundoff(self.dtype))
        typical = ONE_SAMPLE * typical_variance(torch.maximum(squares, own), self.exact)
        local = torch.maximum(finite_part(self.exact).abs() * relative, torch.maximum(own, typical).sqrt())
        fixed = (self.exact == 0) & (squares == 0) & (own == 0)  # as behind a ReLU or a mask
        return (MARGIN * local).masked_fill(fixed if self.tied is None else fixed | self.tied, 0.0)

    def pin(self, noisy: Tensor, margin: Tensor, direction: Tensor) -> Tensor:
        """Move the operand by its margin, unless an earlier flip has carried it far away."""
        near = (noisy - self.exact).abs() <= MARGIN * margin
        return torch.where(near if self.tied is None else near | self.tied, self.exact + margin * direction, noisy)


def operands(op: Op, family: Family) -> dict[str, Tensor]:
    """The real float arguments on whose last bits the op's result can turn."""
    names = ["src"] if op.signature.name == "copy" else op.floats
    found = {name: op[name] for name in names if not op[name].is_complex()}
    if family is Family.COMPARE and len(found) == 2:
        return dict(zip(found, torch.broadcast_tensors(*found.values()), strict=True))
    return found
