"""Scores an output against its band. A score of 1 is the limit."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import any_of, as_real, finite_part, is_finite

MAX_Z = 8.0  # sigmas for any one element: errors have longer tails than a normal law, and outputs are many
RMS_Z = 2.0  # for all elements together
BIAS_Z = 1.0  # for their mean, which a small constant factor or offset moves
FEW_ELEMENTS = 6.0  # over sqrt(elements), added to both: with few elements they fall back on the max test
HUGE = 1e30  # keeps sums of squares finite
LOOSEST_SHARE = 0.1  # behind a discontinuity, this share of elements may flip freely without blurring the rest


@dataclass(frozen=True)
class Score:
    value: float
    test: str  # the worst of max, rms, bias, finite, index
    z: Tensor  # each element's distance from its exact value, in sigmas
    aggregate: float = 0.0  # the worse of rms and bias


@dataclass(frozen=True)
class Region(Band):
    """The band of an output that has a meaning only in part."""

    defined: Tensor = field(kw_only=True)


def _unjudged(band: Band) -> Tensor:
    return band.free | ~band.defined if isinstance(band, Region) else band.free


def score(band: Band, actual: Tensor, exact_bits: Tensor | None = None) -> Score:
    """`exact_bits` is the exact value of an integer output, which float64 may not hold."""
    values, unjudged = as_real(actual), _unjudged(band)
    if not (band.discrete or any_of(unjudged)) and values.numel():
        z = (values - band.exact).div_(band.sigma)
        low, high = map(float, z.aminmax())
        if low >= -HUGE and high <= HUGE:  # as is usual: every element is finite, so none needs the care below
            together = max(_aggregates(z, band.exact, z.numel()))
            return Score(*max((max(abs(low), abs(high)) / MAX_Z, "max"), together), z, together[0])
    agrees = (values == band.exact) | (values.isnan() & band.exact.isnan())
    gap = values - band.exact
    if exact_bits is not None:
        agrees = actual == exact_bits
        gap = torch.where(gap == 0, 1.0, gap)
    z = (gap / band.sigma).nan_to_num(HUGE).clamp(-HUGE, HUGE).masked_fill(agrees | unjudged, 0.0)
    if not z.numel():
        return Score(0.0, "max", z)
    if any_of(~(agrees | unjudged | (is_finite(values) & is_finite(band.exact)))):
        return Score(math.inf, "finite", z.masked_fill(values.isfinite() & band.exact.isfinite(), 0.0), math.inf)
    worst = float(z.abs().max()) / MAX_Z
    if band.discrete:
        return Score(worst, "max", z, worst)
    together = max(_aggregates(z, finite_part(band.exact), int((is_finite(band.exact) & ~unjudged).count_nonzero())))
    return Score(*max((worst, "max"), together), z, together[0])


def _aggregates(z: Tensor, exact: Tensor, judged: int) -> list[tuple[float, str]]:
    """`exact` is finite."""
    count, z = max(1, judged), z.flatten()
    slack = FEW_ELEMENTS / math.sqrt(count)
    rms = math.sqrt(float(z.dot(z)) / count)
    bias = max(abs(float(z.sum())), abs(float(z.dot(exact.sign().flatten())))) / count
    return [(rms / (RMS_Z + slack), "rms"), (bias / (BIAS_Z + slack), "bias")]


def blur(band: Band, discontinuous: bool) -> float:
    """The size of the rounding noise beside the size of the output. Near 1, the band says nothing."""
    free = band.free[band.defined] if isinstance(band, Region) else band.free
    if not free.numel():
        return 0.0
    unjudged, judged = int(free.count_nonzero()) / free.numel(), ~_unjudged(band)
    if unjudged > 1 / 2:
        return unjudged
    sigma, exact = (t[judged] if any_of(~judged) else t.flatten() for t in (band.sigma, finite_part(band.exact)))
    if band.discrete and (band.own.dtype != torch.bool or (sigma > 0).double().mean() < 1 / 2):  # one step is no blur
        step = torch.finfo(band.own.dtype).eps * exact.abs() if band.own.is_floating_point() else 1.0
        sigma = (sigma - step).clamp(min=0)
    if discontinuous and len(sigma) * LOOSEST_SHARE >= 1:
        sigma = sigma.clamp(max=float(sigma.kthvalue(math.ceil(len(sigma) * (1 - LOOSEST_SHARE))).values))
    if not sigma.count_nonzero():
        return 0.0
    return min(1.0, float(sigma.norm() / exact.norm().clamp(min=torch.finfo(torch.float64).tiny)))
