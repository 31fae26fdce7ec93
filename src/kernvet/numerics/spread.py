"""The spread of each output element, from only a few noisy runs."""

import math

import torch
from torch import Tensor

from kernvet.numerics.formats import any_of, finite_part, is_finite

SHRINKAGE = 2  # a row's own level counts as if it had this many more elements at the common level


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
