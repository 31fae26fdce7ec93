"""`Int` and `Float`."""

import bisect
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.dice import Dice
from kernvet.space.knobs import NO_DEFAULT, Empty, Knob

# How a number is drawn, in eighths. Without favourites, theirs are uniform too. Draws are stored data: never retune.
MIX = ("end", "landmark", "favourite", "favourite", "magnitude", "uniform", "uniform", "uniform")
FLOAT_RUNGS = 64  # a Float shrinks to one of these steps: finer ones tell a reader nothing more
ALIKE_ONE_IN = 8  # how often all lengths are equal: kernels take a fast path there, which chance alone would miss


class Number(Knob):
    """What `Int` and `Float` share."""

    low: Any
    high: Any

    def _favour(self, favourites: Iterable[Any], default: Any) -> None:
        if not isinstance(favourites, Iterable):
            raise BadInput(f"favourites takes a list of numbers, not {favourites!r}.")
        self.default, self.ends = default, (self.low, self.high)
        self.asked = tuple(favourites)
        if not all(is_number(value) for value in self.asked):
            raise BadInput(f"favourites takes a list of numbers, not {list(self.asked)!r}.")
        self.favourites = tuple(sorted({self.nearest(value) for value in self.asked if value in self}))

    def draw(self, dice: Dice) -> Any:
        way = (dice / "way").pick(MIX)
        if way == "end":
            return dice.pick(self.ends)
        if way == "landmark":
            return dice.pick(self.landmarks)
        if way == "favourite" and self.favourites:
            return dice.pick(self.favourites)
        return self._spread(dice, by_magnitude=way == "magnitude")

    def _spread(self, dice: Dice, *, by_magnitude: bool) -> Any:
        raise NotImplementedError

    def simpler(self, value: Any) -> list[Any]:
        place = bisect.bisect_left(self.ordered, value)
        return [self.ordered[place - (place >> halvings)] for halvings in range(place.bit_length())]

    def named(self, name: Any) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.nearest(name)


class Int(Number):
    """A whole number from `low` to `high`, both included: every `step`th from `low`, or only the powers of two.

    The ends, powers of two with their neighbours, and `favourites` are drawn more often than the rest.
    """

    def __init__(
        self,
        low: int,
        high: int,
        *,
        step: int = 1,
        pow2: bool = False,
        favourites: Iterable[int] = (),
        default: Any = NO_DEFAULT,
    ) -> None:
        if any(type(number) is not int for number in (low, high, step)) or step < 1:
            raise BadInput(f"Int({low!r}, {high!r}, step={step!r}) needs whole numbers, and a step of 1 or more.")
        if (high - low) // step >= sys.maxsize:
            raise BadInput(f"Int({low}, {high}) has 2**63 values or more. Use a smaller range.")
        self.step, self.pow2 = step, pow2
        self.ordered = range(low, high + 1, step)
        if pow2:
            self.ordered = tuple(2**bit for bit in range(high.bit_length()) if 2**bit in self.ordered)
        if not self.ordered:
            raise Empty(f"Int({low}, {high}) holds no {'power of two' if pow2 else 'number'}.")
        self.low, self.high = self.ordered[0], self.ordered[-1]
        self._favour(favourites, default)

    def __contains__(self, value: Any) -> bool:
        return type(value) is int and value in self.ordered

    def __repr__(self) -> str:
        options = ", pow2=True" if self.pow2 else f", step={self.step}" if self.step > 1 else ""
        return f"Int({self.low}, {self.high}{options})"

    @cached_property
    def landmarks(self) -> Sequence[int]:
        powers = [0, *(2**bit for bit in range(self.high.bit_length() + 1))]
        near = {centre + side * self.step for centre in (*powers, *self.ends) for side in (-1, 0, 1)}
        return sorted(value for value in near if value in self)

    def _spread(self, dice: Dice, *, by_magnitude: bool) -> int:
        count = len(self.ordered)
        if by_magnitude:
            count = min(count, 2 << (dice / "bits").below(count.bit_length()))
        return self.ordered[dice.below(count)]

    def nearest(self, value: Any) -> int:
        if not is_number(value):
            return self.low
        place = bisect.bisect_left(self.ordered, value)
        return min(self.ordered[max(place - 1, 0) : place + 1], key=lambda number: abs(number - value))


class Float(Number):
    """A number from `low` to `high`, both included. The ends, 0, 1, -1 and `favourites` are drawn more often."""

    def __init__(self, low: float, high: float, *, favourites: Iterable[float] = (), default: Any = NO_DEFAULT) -> None:
        if not (is_number(low) and is_number(high) and math.isfinite(high - low)):
            raise BadInput(f"Float({low!r}, {high!r}) needs finite numbers. Put infinities in a Choice.")
        if low > high:
            raise Empty(f"Float({low}, {high}) holds no number.")
        self.low, self.high = float(low), float(high)
        self._favour(favourites, float(default) if is_number(default) else default)
        rungs = (self._at(rung / FLOAT_RUNGS) for rung in range(FLOAT_RUNGS))
        self.ordered = sorted({*rungs, *self.landmarks, *self.favourites})

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and self.low <= value <= self.high

    def __repr__(self) -> str:
        return f"Float({self.low}, {self.high})"

    @property
    def landmarks(self) -> Sequence[float]:
        return sorted({*self.ends, *(value for value in (-1.0, 0.0, 1.0) if value in self)})

    def _at(self, share: float) -> float:
        return self.nearest(self.low + (self.high - self.low) * share)

    def _spread(self, dice: Dice, *, by_magnitude: bool) -> float:
        if by_magnitude and self.low > 0:
            octaves = math.frexp(self.high)[1] - math.frexp(self.low)[1]
            return self._at(math.ldexp(dice.unit(), -(dice / "bits").below(octaves + 1)))
        return self._at(dice.unit())

    def nearest(self, value: Any) -> float:
        return min(max(float(value), self.low), self.high) if is_number(value) else self.low


def is_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


# `Lengths`: the lengths of a ragged batch.


class Lengths(Knob):
    """A tuple of `count` whole numbers, each from `low` to `high`."""

    def __init__(self, low: int, high: int, *, count: int, default: Any = NO_DEFAULT) -> None:
        if type(count) is not int or count < 0:
            raise BadInput(f"Lengths needs a count of 0 or more, not {count!r}.")
        self.each, self.count, self.default = Int(low, high), count, default
        self.ends, self.cost = self.each.ends, 1 + count

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, tuple) and len(value) == self.count and all(part in self.each for part in value)

    def __repr__(self) -> str:
        return f"Lengths({self.each.low}, {self.each.high}, count={self.count})"

    @cached_property
    def ordered(self) -> Sequence[tuple[int, ...]]:  # type: ignore[override]
        return list(dict.fromkeys((length,) * self.count for length in self.each.landmarks))

    @cached_property
    def landmarks(self) -> Sequence[tuple[int, ...]]:
        alone = [self.nearest((first, *(rest,) * self.count)) for first in self.ends for rest in self.ends]
        return list(dict.fromkeys([*self.ordered, *alone]))

    def draw(self, dice: Dice) -> tuple[int, ...]:
        alike = (dice / "alike").below(ALIKE_ONE_IN) == 0
        return tuple(self.each.draw(dice / f"[{0 if alike else place}]") for place in range(self.count))

    def nearest(self, value: Any) -> tuple[int, ...]:
        kept = [self.each.nearest(part) for part in value[: self.count]] if isinstance(value, tuple) else []
        return (*kept, *(self.each.low,) * (self.count - len(kept)))

    def simpler(self, value: Any) -> list[tuple[int, ...]]:
        capped = [tuple(min(part, cap) for part in value) for cap in self.each.simpler(max(value, default=0))]
        singly = [
            (*value[:place], less, *value[place + 1 :])
            for place, part in enumerate(value)
            for less in self.each.simpler(part)
        ]
        return list(dict.fromkeys(capped + singly))

    def named(self, name: Any) -> tuple[int, ...]:
        if not isinstance(name, list | tuple) or tuple(name) not in self:
            raise KeyError(name)
        return tuple(name)

    def holding(self, length: Any, values: Iterable[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
        """Each of `values`, with `length` written into it where it lacks it."""
        for value in values if self.count and length in self.each else ():
            place = sum(value) % self.count
            yield value if length in value else (*value[:place], length, *value[place + 1 :])

    def parts(self, value: Any) -> Sequence[int]:
        return tuple(value)
