"""One failed output beside its right values, and the tests that every claim about it must pass."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts.close import BIAS_Z, HUGE, MAX_Z, all_together
from kernvet.numerics.formats import as_real, equal_or_nan, finite_part, is_discrete

CHANCE = math.log(1e5)  # a claim is made only if luck would fit it less than once in this many, as a logarithm
LEAST_GAIN = 3.0  # undoing the cause must shrink a typical error this many times
TELLING = BIAS_Z / MAX_Z  # of its limit: an error above this is more than honest rounding usually gives
FINEST = 1 / 64  # of its limit: an error is not known to be smaller than this
STEP_SHARE = 1 / 4  # of one step of a discrete dtype, as the limit where no step is allowed
MANY_VALUES = 32  # an output with this many distinct values is not a few constants repeated
SAMPLE = 4096  # elements that are enough to turn a guess down, or to measure a typical error


@dataclass(frozen=True)
class Look:
    word: str
    sentence: str


@dataclass(frozen=True)
class Evidence:
    """All tensors but `raw` are float64, and have a last axis of two if the output is complex."""

    raw: Tensor  # as the candidate returned it
    values: Tensor
    right: Tensor
    limit: Tensor  # how far each element may be off; infinite where it is not judged

    @classmethod
    def of(cls, actual: Tensor, right: Tensor, limit: Tensor) -> "Evidence":
        least = torch.finfo(torch.float64).tiny
        if not is_discrete(actual.dtype):
            return cls(actual, as_real(actual), right, limit.clamp(min=least))
        step = finite_part(right).abs() * torch.finfo(actual.dtype).eps if actual.is_floating_point() else 1.0
        return cls(actual, as_real(actual), right, torch.where(limit > 0, limit, step * STEP_SHARE).clamp(min=least))

    @cached_property
    def errors(self) -> Tensor:
        """Each element's error, as a share of its limit."""
        return shares(self.values, self.right, self.limit)

    @cached_property
    def wrong(self) -> Tensor:
        return self.errors.abs() > 1

    @cached_property
    def count(self) -> int:
        return int(self.wrong.sum())

    @cached_property
    def telling(self) -> Tensor:
        return self.errors.abs() > TELLING

    def cropped(self, window: tuple[slice, ...]) -> "Evidence":
        tensors = {name: getattr(self, name)[window] for name in ("values", "right", "limit")}
        return replace(self, raw=self.raw[window[: self.raw.dim()]], **tensors)

    def rest_is_inside(self, excused: Tensor) -> bool:
        return inside(self.errors[~excused], self.right[~excused])

    def gain(self, left: Tensor) -> float:
        """How many times smaller a typical error is, if `left` is what remains of them."""
        before, after = (spaced(errors[self.telling]).abs() for errors in (self.errors, left))
        finest = 1.0 if is_discrete(self.raw.dtype) else FINEST
        return float((before / after.clamp(min=finest)).median()) if len(before) else 0.0

    def explained(self, left: Tensor, fitted: int) -> bool:
        """Whether a cause with that many free numbers leaves errors that are inside, and not by luck."""
        if not inside(left, self.right) or (gain := self.gain(left)) < LEAST_GAIN:
            return False
        count = int(self.telling.sum())
        distinct = len(spaced(self.right[self.telling]).unique())  # equal values are one witness, however many
        count = count if distinct >= MANY_VALUES else distinct
        return count - fitted >= max(2, fitted) and (count - fitted) * math.log(gain) >= CHANCE


def shares(values: Tensor, right: Tensor, limit: Tensor) -> Tensor:
    agrees = equal_or_nan(values, right) | limit.isinf()
    return ((values - right) / limit).nan_to_num_(HUGE).clamp_(-HUGE, HUGE).masked_fill_(agrees, 0.0)


def inside(errors: Tensor, right: Tensor) -> bool:
    """The envelope's three tests, on errors given as shares of their limits."""
    if not errors.numel():
        return True
    if errors.abs().max() > 1:
        return False
    return all_together(MAX_Z * errors.flatten(), finite_part(right).sign().flatten(), errors.numel())[0] <= 1


def spaced(flat: Tensor, most: int = SAMPLE) -> Tensor:
    """Up to about `most` entries from all over. The stride is odd, so that it does not keep to one column."""
    return flat[:: math.ceil(len(flat) / most) | 1]


def unravelled(places: Tensor, shape: torch.Size) -> tuple[Tensor, ...]:
    """`torch.unravel_index`, which would import sympy, and take a second over it."""
    return tuple(places // math.prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape))


def axis_name(axis: int, axes: int) -> str:
    return f"axis {axis}" if axes > 1 else "the output"
