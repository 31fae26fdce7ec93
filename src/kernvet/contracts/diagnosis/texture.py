"""Whether an error is that of rounding to a cheaper format.

Its size proves nothing: n - 1 for n, a doubled epsilon or a few misread terms fit a cheaper arithmetic too. So one of
three things must be seen: the result lies on the format's grid; the reference makes the same errors when it rounds; or
the error is even noise, in which no element says anything of its neighbours.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.numerics.envelope import Band, Truth
from kernvet.numerics.families import Family
from kernvet.numerics.formats import BF16, TF32, Format, as_real, finite_part, is_discrete, is_inexact
from kernvet.numerics.ops import bind, map_tensors, results_of, signature
from kernvet.numerics.shadow import ByStorage, Watcher, unfused

SHORT_ACCUMULATOR = Format("fp8", 2.0**-13, torch.float32)  # it is returned in float32
COARSER = 8  # values on a grid that is so much coarser were rounded to another format, or are constants such as 1/2
FAINT = 1 / 16  # of each rounding: the values then barely move, so that later ones round as in an exact run
OTHER_GRIDS = (1.013, 0.983, 1.029, 0.967, 1.043, 0.953)  # rounding to these is as large, and unrelated
LEAST_CORRELATION = 0.2  # the errors of float16 and bfloat16 have 1/8 with each other
LUCK = 5.0  # standard deviations of the correlation that unrelated rounding has
REMAINDER = 0.02  # of the error may be left, where it has too few elements to be correlated
LEAST_NOISE = 512  # elements, to tell noise from a pattern
LEAST_Z = 0.05  # noise much smaller than the format gives is something else
LEAST_MEDIAN = 0.45  # of the root mean square: 0.67 for a normal law, and less if few elements hold the error
UNEVEN = 3.0  # between the quarters with the widest and the narrowest band, whose sigmas rest on few runs
KINDRED = 0.2  # a correlation between neighbours that noise does not have


# The reference as written, but with some of its values rounded.


class Where(Enum):
    """The operands that are rounded."""

    OF_PRODUCTS = auto()
    GIVEN = auto()  # inputs and weights
    ALL = auto()


@dataclass(frozen=True)
class Rounding:
    eps: float
    where: Where = Where.ALL
    truncates: bool = False
    strength: float = 1.0
    grid: float = 1.0  # a factor on every number that the format holds

    def of(self, tensor: Tensor) -> Tensor:
        if not is_inexact(tensor) or is_discrete(tensor.dtype) or torch.finfo(tensor.dtype).eps >= self.eps:
            return tensor
        values = as_real(tensor)
        fraction, exponent = (values / self.grid).frexp()
        steps = fraction * (2 / self.eps)
        rounded = (steps.trunc() if self.truncates else steps.round()) * (self.grid * self.eps / 2)
        moved = values + self.strength * finite_part(rounded * exponent.double().exp2() - values)
        return torch.empty_like(tensor).copy_(torch.view_as_complex(moved) if tensor.is_complex() else moved)


def _roundings(cheap: Format) -> list[Rounding]:
    """The ways in which kernels use a format."""
    nearest = [Rounding(cheap.eps, Where.OF_PRODUCTS), Rounding(cheap.eps, Where.GIVEN)]
    if cheap is TF32:
        return [*(replace(rounding, truncates=True) for rounding in nearest), *nearest]
    everywhere = Rounding(cheap.eps)
    return [*nearest, everywhere, replace(everywhere, strength=FAINT), replace(nearest[0], strength=FAINT)]


class _Rounded(Watcher):
    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self.rounding, self._made = rounding, ByStorage()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known, named = signature(func), bind(func, args, kwargs)
        if known.is_view or not known.is_aten or known.family in (Family.BLANK, Family.MOVE):
            return func(*args, **(kwargs or {}))
        if self.rounding.where is not Where.OF_PRODUCTS or known.family in (Family.MATMUL, Family.CONV):
            named = {n: value if n in known.written else map_tensors(self._read, value) for n, value in named.items()}
        returned = func(**named)
        if self.rounding.where is Where.GIVEN and known.name not in ("_to_copy", "copy"):
            self._made.update({result.untyped_storage(): True for result in results_of(func, named, returned)})
        return returned

    def _read(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.untyped_storage() in self._made else self.rounding.of(tensor)


def stepwise(truth: Truth, eps: float) -> dict[str, Tensor]:
    """The outputs with every operand rounded to nearest; as written, if the reference refuses such values."""
    try:
        with unfused():
            return truth.run(_Rounded(Rounding(eps)))
    except Exception:
        return truth.own


class Texture:
    """Of the outputs that failed. `bands` are those of a precision that they fit; one judged apart has none."""

    def __init__(self, truth: Truth, bands: Mapping[str, Band], failed: Mapping[str, Tensor]) -> None:
        self.truth, self.failed = truth, failed
        self.bands = {name: bands[name] for name in failed if name in bands and not bands[name].discrete}
        self._runs: dict[Rounding, dict[str, Tensor]] = {}

    def formats(self, offered: Sequence[Format]) -> Iterator[Format]:
        """Those whose rounding it may be. Noise comes last, since it does not tell one format from another."""
        yield from filter(self._is_rounded_to, offered)
        for cheap in offered:
            if self.bands and all(_is_noise(band, self.failed[name], cheap) for name, band in self.bands.items()):
                yield cheap

    def is_of_a_short_accumulator(self, others: Sequence[Format]) -> bool:
        """That of fp8: the result lies on its grid, or the error is noise that none of the other formats explains."""
        outputs = [(band, self.failed[name]) for name, band in self.bands.items()]
        if any(_is_on_grid(*output, SHORT_ACCUMULATOR) for output in outputs):
            return True
        is_noise = bool(outputs) and all(_is_noise(*output, BF16) for output in outputs)
        return is_noise and not any(map(self._is_rounded_to, others))

    def _is_rounded_to(self, cheap: Format) -> bool:
        """One output can tell for all, since they fit and the rounding is proved."""
        if any(_is_on_grid(band, self.failed[name], cheap) for name, band in self.bands.items()):
            return True
        return any(self._is_repeated(name, rounding) for rounding in _roundings(cheap) for name in self.failed)

    def _is_repeated(self, name: str, rounding: Rounding) -> bool:
        """Whether the errors follow those of this rounding, and not those of the same rounding to other grids."""
        errors, made = self._errors[name], self._made_by(rounding, name)
        if not (errors.any() and made.any()):
            return False
        few = name not in self.bands or len(errors) < LEAST_NOISE
        if few and (errors - made).norm() <= REMAINDER * errors.norm():
            return True
        errors, luck = self._scatter(name, errors), 1 / math.sqrt(len(errors))
        found = _likeness(errors, self._scatter(name, made))
        if found < max(LEAST_CORRELATION, LUCK * luck):
            return False
        others = (self._made_by(replace(rounding, grid=grid), name) for grid in OTHER_GRIDS)
        unrelated = [_likeness(errors, self._scatter(name, other)) for other in others]
        return found - statistics.fmean(unrelated) >= LUCK * max(luck, statistics.stdev(unrelated))

    @cached_property
    def _errors(self) -> dict[str, Tensor]:
        return {name: self._error(name, actual) for name, actual in self.failed.items()}

    def _error(self, name: str, tensor: Tensor) -> Tensor:
        """Flat, and in sigmas; without a band, 1 where it is not the reference's."""
        if name in self.bands:
            return close.score(self.bands[name], tensor).z.flatten().clamp(-close.MAX_Z, close.MAX_Z)
        return (as_real(tensor) != as_real(self.truth.own[name])).flatten().double()

    def _made_by(self, rounding: Rounding, name: str) -> Tensor:
        return self._run(rounding)[name] - self._run(Rounding(0.0))[name]

    def _run(self, rounding: Rounding) -> dict[str, Tensor]:
        """The errors of a run; none if it fails, as when the reference's own checks refuse such values."""
        if rounding not in self._runs:
            try:
                with unfused():
                    outputs = self.truth.run(_Rounded(rounding))
                found = {name: self._error(name, outputs[name]).view_as(like) for name, like in self._errors.items()}
            except Exception:
                found = {name: torch.zeros_like(like) for name, like in self._errors.items()}
            self._runs[rounding] = found
        return self._runs[rounding]

    def _scatter(self, name: str, errors: Tensor) -> Tensor:
        """Without any common factor: truncation shrinks every product, but so does a dropped term."""
        if name not in self.bands:
            return errors - errors.mean()
        band = self.bands[name]
        factor = torch.nn.functional.normalize(finite_part(band.exact / band.sigma).flatten() * (errors != 0), dim=0)
        return errors - factor * (factor @ errors)


def _correlation(first: Tensor, second: Tensor) -> float:
    """About zero, so that a common sign counts."""
    return float(finite_part((first * second).sum() / (first.norm() * second.norm())))


def _likeness(first: Tensor, second: Tensor) -> float:
    """Fisher's z, which luck moves by the same amount whatever it is."""
    return math.atanh(_correlation(first, second) * (1 - 1e-6))


def _is_on_grid(band: Band, actual: Tensor, cheap: Format) -> bool:
    def holds(tensor: Tensor, eps: float) -> bool:
        return torch.equal(finite_part(Rounding(eps).of(tensor)), finite_part(tensor))

    rounded = holds(actual, cheap.eps) and not holds(actual, COARSER * cheap.eps) and not holds(band.own, cheap.eps)
    return rounded and cheap.dtype is not None


def _is_noise(band: Band, actual: Tensor, cheap: Format) -> bool:
    """As when a kernel rounds values that the reference never holds, such as a table of roots."""
    z, exact = close.score(band, actual).z, finite_part(band.exact)
    judged = z != 0
    if int(judged.sum()) < LEAST_NOISE:
        return False
    size = _rms(z[judged])
    quarters = [_rms(part) for part in z[judged][band.sigma[judged].argsort()].tensor_split(4)]
    if size < LEAST_Z or z[judged].abs().median() < LEAST_MEDIAN * size or max(quarters) > UNEVEN * min(quarters):
        return False
    # A mean of many terms varies so little that other terms give an error of rounding's size.
    variation = min(_rms(first - second) for first, second in _neighbours(exact))
    if _rms(z * band.sigma) > cheap.eps * variation:
        return False
    by_value = z.flatten()[exact.flatten().argsort()]
    pairs = (pair for errors in (z, z * exact.sign(), by_value) for pair in _neighbours(errors))
    return all(abs(_correlation(*pair)) <= KINDRED for pair in pairs)


def _neighbours(tensor: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    for axis, length in enumerate(tensor.shape):
        if length > 1:
            yield tensor.narrow(axis, 0, length - 1), tensor.narrow(axis, 1, length - 1)


def _rms(tensor: Tensor) -> float:
    return float(tensor.square().mean().sqrt())
