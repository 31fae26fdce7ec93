"""Scores an output against its band. A score of 1 is the limit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy
import torch
from torch import Tensor

from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import any_of, as_real, finite_part, is_finite

MAX_Z = 8.0  # sigmas for any one element: errors have longer tails than a normal law, and outputs are many
RMS_Z = 2.0  # for all elements together
BIAS_Z = 1.0  # for their mean, which a small constant factor or offset moves
FEW_ELEMENTS = 6.0  # over sqrt(elements), added to both: with few elements they fall back on the max test
HUGE = 1e30  # keeps sums of squares finite
ONE_THREAD = 2**19  # elements: up to here, to share a score out costs more than it gains
LOOSEST_SHARE = 0.1  # behind a discontinuity, this share of elements may flip freely without blurring the rest
LISTED = 6  # more structural mismatches than this say nothing new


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


class _Plain:
    """A band whose every element is judged, as is usual. Each candidate is scored against it."""

    def __init__(self, band: Band) -> None:
        self._exact: Any = band.exact
        self._sigma: Any = band.sigma
        self._signs = None
        if band.exact.is_cpu and band.exact.numel() <= ONE_THREAD:  # numpy starts sooner, and wakes no threads
            self._exact, self._sigma = band.exact.numpy(force=True), band.sigma.numpy(force=True)
            self._signs = (self._exact > 0).astype(numpy.int8).ravel() - (self._exact < 0).ravel()

    def score(self, actual: Tensor) -> Score | None:
        """None unless every element is finite."""
        if self._signs is None:
            values: Any = as_real(actual)
        else:
            values = (actual if actual.dtype is torch.float32 else as_real(actual)).numpy(force=True)
        with numpy.errstate(all="ignore"):
            z = values - self._exact
            z /= self._sigma
        low, high = float(z.min()), float(z.max())
        if not (low >= -HUGE and high <= HUGE):
            return None
        flat = z.reshape(-1)
        together = all_together(flat, self._exact.sign().flatten() if self._signs is None else self._signs, len(flat))
        worst = max(abs(low), abs(high)) / MAX_Z
        return Score(*max((worst, "max"), together), torch.as_tensor(z, device=actual.device), together[0])


_plain: WeakKeyDictionary[Band, _Plain | None] = WeakKeyDictionary()


def score(band: Band, actual: Tensor, exact_bits: Tensor | None = None) -> Score:
    """`exact_bits` is the exact value of an integer output, which float64 may not hold."""
    if band not in _plain:
        _plain[band] = None if band.discrete or any_of(_unjudged(band)) or not band.exact.numel() else _Plain(band)
    if (plain := _plain[band]) and (found := plain.score(actual)):
        return found
    values, unjudged = as_real(actual), _unjudged(band)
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
    judged, flat = int((is_finite(band.exact) & ~unjudged).count_nonzero()), z.flatten()
    together = all_together(flat, finite_part(band.exact).sign().flatten(), judged)
    return Score(*max((worst, "max"), together), z, together[0])


def all_together(z: Any, signs: Any, judged: int) -> tuple[float, str]:
    """Both are flat, and torch's or numpy's. `signs` are those of the exact values."""
    count = max(1, judged)
    slack = FEW_ELEMENTS / math.sqrt(count)
    rms = math.sqrt(float(z.dot(z)) / count)
    bias = max(abs(float(z.sum())), abs(float(z.dot(signs)))) / count
    return max((rms / (RMS_Z + slack), "rms"), (bias / (BIAS_Z + slack), "bias"))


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


# Puts a failed score into words and figures.


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def worst_index(badness: Tensor) -> tuple[int, ...]:
    return tuple(map(int, numpy.unravel_index(int(badness.argmax()), badness.shape)))


def mismatch(name: str, band: Band, actual: Tensor, score: Score, allowance: float) -> Mismatch:
    index, values = worst_index(score.z.abs()), as_real(actual)
    count = f"{int((score.z.abs() > MAX_Z * allowance).sum()):,} of {score.z.numel():,} elements"
    allowed = MAX_Z * allowance * float(band.sigma[index])
    basis = f"{dtype_name(actual.dtype)} rounding of the reference"
    if score.test == "index":
        message = f"{count} repeat an index or point at a score that does not belong there"
        return Mismatch(name, message, index, float(band.exact[index]), float(values[index]))
    if score.test == "finite":
        message = f"{count} differ in being NaN or infinite"
    elif score.z.abs().max() > MAX_Z * allowance:
        message = f"{count} wrong"
    else:
        message = _of_the_whole(band, values, score)
        allowed *= (RMS_Z if score.test == "rms" else BIAS_Z) / MAX_Z
        basis += ", on average"
    basis = "every honest rounding gives this value" if band.discrete and not allowed else basis
    return Mismatch(name, message, index, float(band.exact[index]), float(values[index]), allowed, basis)


def _of_the_whole(band: Band, values: Tensor, score: Score) -> str:
    relative = float(finite_part(values - band.exact).norm() / finite_part(band.exact).norm())
    how = "are larger than rounding explains" if score.test == "rms" else "lean one way"
    return (
        f"no one element is far off, but the errors {how} ({score.value:.1f} times the limit; {relative:.1e} relative)"
    )


# Whether two sides returned the same kinds of things, before any value is compared.


def kind(tensor: Tensor) -> str:
    """With its layout, since a caller cannot use a sparse result as a dense one."""
    layout = "" if tensor.layout == torch.strided else str(tensor.layout).removeprefix("torch.").strip("_") + " "
    return f"a {layout}{dtype_name(tensor.dtype)} tensor of shape {list(tensor.shape)}"


def mismatches(expected: Mapping[str, str], actual: Mapping[str, str]) -> list[Mismatch]:
    """Both map the path of each leaf to a description of its kind."""
    found = []
    for name in {**expected, **actual}:
        if name not in actual:
            found.append(Mismatch(name, f"missing; the reference returns {expected[name]}"))
        elif name not in expected:
            found.append(Mismatch(name, f"is {actual[name]}; the reference returns nothing here"))
        elif actual[name] != expected[name]:
            found.append(Mismatch(name, f"is {actual[name]}; the reference returns {expected[name]}"))
    return found[:LISTED]
