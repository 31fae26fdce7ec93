"""Whether the last rounding of a 16-bit output has a direction, as a cast that drops the low bits has.

Each element is then within one last place, which the band allows, and the mean error is half of one. That mean alone
proves nothing: a rounded scale gives as much, and so does a matrix unit. But their errors grow smoothly with the value,
while a last place doubles at each power of two. So the error is fitted with both, and the steps must explain it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy
import torch
from torch import Tensor

from kernvet.contracts.close import dtype_name
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import finite_part, rounded

SAMPLE = 2**14  # elements, at most about
LEAST_VALUES = 256  # distinct ones: equal values round alike
NEAR = 0.05  # last places: so near to a value that the format holds, or to a tie, any rounding is as good
FARTHEST = 3.0  # last places: an element that is farther off has an error from elsewhere
TOLERANCE = 0.15  # last places, around the half that a direction costs
HONEST_LEAN = 0.2  # last places: where honest runs lean so far, a direction cannot be told
LUCK = 6.0  # standard errors between the fitted steps and none
LEAST_SHARE = 0.1  # of the values lie in each quarter of a binade
MISROUNDED = 1 / 4  # of the values at least are not the nearest; a direction gives 1/2

# Each with the sign of its errors, and whether that follows the value's.
DIRECTIONS = {"toward zero": (-1, True), "away from zero": (1, True), "down": (-1, False), "up": (1, False)}


@dataclass
class Sample:
    """The elements of one output whose rounding can show."""

    dtype: torch.dtype
    where: Tensor  # flat indices
    exact: Tensor
    place: Tensor  # the value of the last place

    @classmethod
    def of(cls, band: Band, dtype: torch.dtype) -> "Sample | None":
        """None unless the reference rounds this output to `dtype`, whatever it then returns it in."""
        count, info = band.exact.numel(), torch.finfo(dtype)
        if count < LEAST_VALUES or band.discrete or band.own.is_complex():
            return None
        where = torch.arange(min(count, SAMPLE), device=band.exact.device)
        if count > SAMPLE:  # a stride would keep to some columns
            where = where * (count // SAMPLE) + where.square() // 3 % (count // SAMPLE)
        exact, own = finite_part(band.exact.take(where)), finite_part(band.own.take(where).double())
        if not torch.equal(rounded(own, dtype), own):
            return None
        size = exact.abs()
        place = (size.log2().floor()).exp2() * info.eps
        between = (2 * size / place).frac()
        least = max(info.tiny, float(size.median()) / 4)  # what is much smaller than the rest has their error
        shows = (size >= least) & (size < info.max / 2) & (between > 2 * NEAR) & (between < 1 - 2 * NEAR)
        kept = shows.nonzero().flatten()
        return cls(dtype, where[kept], exact[kept], place[kept]) if len(kept) >= LEAST_VALUES else None

    def direction(self, actual: Tensor) -> str | None:
        values = actual.take(self.where).double()
        errors = self._errors(values)
        ways = ((name, errors * self._way(name)) for name in DIRECTIONS)
        return next((name for name, along in ways if _is_half(along.mean()) and self._is_directed(values, along)), None)

    def leans(self, honest: Tensor, direction: str) -> bool:
        if honest.numel() <= int(self.where[-1]):  # a flip gave that run another shape
            return True
        errors = self._errors(honest.take(self.where).double()) * self._way(direction)
        return float(errors[self._distinct].mean()) > HONEST_LEAN

    def _way(self, direction: str) -> Tensor | int:
        side, follows = DIRECTIONS[direction]
        return side * self.exact.sign() if follows else side

    def _errors(self, values: Tensor) -> Tensor:
        return finite_part((values - self.exact) / self.place).clamp(-FARTHEST, FARTHEST)

    @cached_property
    def _distinct(self) -> Tensor:
        ordered, order = self.exact.sort()
        return order[1:][ordered.diff() > 0]

    def _is_directed(self, values: Tensor, along: Tensor) -> bool:
        if len(kept := self._distinct) < LEAST_VALUES:
            return False
        errors, exact, place = along[kept], self.exact[kept], self.place[kept]
        quarter = ((exact.abs() / place * torch.finfo(self.dtype).eps).log2() * 4).floor()
        quarters = [errors[quarter == number] for number in range(4)]
        everywhere = all(len(part) >= LEAST_SHARE * len(kept) and _is_half(part.mean()) for part in quarters)
        misrounded = float((values[kept] != rounded(exact, self.dtype)).double().mean())
        return everywhere and misrounded >= MISROUNDED and _has_steps(errors.cpu(), exact.cpu(), place.cpu())


def _is_half(value: Tensor) -> bool:
    return abs(float(value) - 1 / 2) <= TOLERANCE


def _has_steps(errors: Tensor, exact: Tensor, place: Tensor) -> bool:
    """Whether half a last place is left of the error, once a parabola in the value has had its share on either side."""
    sides = [side for side in (exact > 0, exact < 0) if side.any()]
    smooth = torch.stack([side * exact**power / place for side in sides for power in range(3)], 1)
    basis = torch.linalg.qr(smooth / smooth.norm(dim=0)).Q
    steps, rest = (column - basis @ (basis.T @ column) for column in (torch.ones_like(errors), errors))
    found = steps @ rest / (steps @ steps)
    return _is_half(found) and bool(found * steps.norm() >= LUCK * (rest - found * steps).std())


def mismatch(name: str, sample: Sample, actual: Tensor, direction: str) -> Mismatch:
    values = actual.take(sample.where).double()
    errors = (values - sample.exact).abs() / sample.place
    at = int((errors * (errors < 1)).argmax())
    index = tuple(map(int, numpy.unravel_index(int(sample.where[at]), actual.shape)))
    message = (
        f"is rounded to {dtype_name(sample.dtype)} {direction}, and not to nearest: "
        f"{len(values):,} sampled elements lean that way by half a last place"
    )
    allowed = float(sample.place[at]) / 2
    return Mismatch(name, message, index, float(sample.exact[at]), float(values[at]), allowed, "rounding to nearest")
