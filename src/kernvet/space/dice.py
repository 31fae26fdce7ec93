"""Chance as a hash. Only SHA-256, integers and IEEE 754's four exact operations: the same on every machine."""

import hashlib
import math
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

LN2 = 0.6931471805599453
SERIES_TERMS = 16  # each is at most a ninth of the last, so this reaches float64's precision


class Dice:
    """A path such as (seed, index, knob), which stands for one random number. `dice / part` is a longer path."""

    __slots__ = ("_path",)

    def __init__(self, *path: object) -> None:
        self._path = "\0".join(map(str, path))

    def __truediv__(self, part: object) -> "Dice":
        return Dice(self._path, part)

    def below(self, count: int) -> int:
        return int.from_bytes(hashlib.sha256(self._path.encode(errors="replace")).digest(), "big") % count

    def pick(self, values: Sequence[T]) -> T:
        return values[self.below(len(values))]

    def unit(self) -> float:
        """Uniform, strictly between 0 and 1."""
        return (2 * self.below(2**52) + 1) / 2**53

    def wait(self) -> float:
        """Exponential with mean 1. `math.log` is not used, because its last bit depends on the C library."""
        mantissa, exponent = math.frexp(self.unit())
        ratio = (1 - mantissa) / (1 + mantissa)
        series = 0.0
        for term in reversed(range(SERIES_TERMS)):
            series = series * ratio * ratio + 1 / (2 * term + 1)
        return 2 * ratio * series - exponent * LN2
