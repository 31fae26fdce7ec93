"""The knobs: `Choice`, `Int`, `Float` and `Lengths`. Only the constructors are public.

For shrinking, a knob has:
- `value in knob`;
- `knob.ordered`: a sequence of its values, simplest first. For `Int` it holds them all, ascending, and may be a long
  `range`; for `Float` and `Lengths` it is a ladder of samples;
- `knob.simpler(value)`: a short list of values simpler than `value`, boldest first. Taking the first that still fails,
  again and again, bisects a number;
- `knob.nearest(value)`: its closest value to one that it may lack;
- `knob.ends`, `knob.favourites` and `knob.landmarks`, which are empty for a `Choice`.
"""

import bisect
import copy
import hashlib
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from kernvet.core.result import BadInput
from kernvet.space.config import key_of, text_of

T = TypeVar("T")

LN2 = 0.6931471805599453
SERIES_TERMS = 16  # each is at most a ninth of the last, so this reaches float64's precision

NO_DEFAULT: Any = type("NoDefault", (), {"__repr__": lambda self: "<none>"})()

# How a number is drawn, in eighths. Without favourites, theirs are uniform too. Draws are stored data: never retune.
MIX = ("end", "landmark", "favourite", "favourite", "magnitude", "uniform", "uniform", "uniform")
FLOAT_RUNGS = 64  # a Float shrinks to one of these steps: finer ones tell a reader nothing more
ALIKE_ONE_IN = 8  # how often all lengths are equal: kernels take a fast path there, which chance alone would miss


# Chance as a hash. Only SHA-256, integers and IEEE 754's four exact operations: the same on every machine.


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


# What every knob can do, and `Choice`.


class Empty(BadInput):
    """A knob without values. From a dependent knob, it means that the knobs it read do not go together."""


class Knob(ABC):
    default: Any = NO_DEFAULT
    ends: tuple[Any, ...] = ()
    favourites: tuple[Any, ...] = ()
    cost = 1  # the steps that a search is charged for trying one value
    ordered: Sequence[Any]

    @property
    def landmarks(self) -> Sequence[Any]:
        """The values at which kernels tend to break."""
        return ()

    @abstractmethod
    def __contains__(self, value: Any) -> bool: ...

    @abstractmethod
    def draw(self, dice: Dice) -> Any: ...

    @abstractmethod
    def nearest(self, value: Any) -> Any: ...

    @abstractmethod
    def simpler(self, value: Any) -> list[Any]: ...

    @abstractmethod
    def named(self, name: Any) -> Any:
        """The value that `name` spells. Raises KeyError if the knob has none."""

    def preferred(self, dice: Dice, draws: int) -> Iterator[Any]:
        """The draw, then others to fall back on."""
        yield self.draw(dice)
        for attempt in range(1, draws):
            yield self.draw(dice / attempt)

    def parts(self, value: Any) -> Sequence[Any]:
        """The numbers in `value` by which its level is told."""
        return (value,)


class Choice(Knob):
    """One of a list of values, simplest first, or of a dict from value to weight.

    A value of weight 0 is valid but not drawn. `default` is what suites without this knob are taken to run.
    """

    def __init__(self, values: Iterable[Any] | Mapping[Any, float], *, default: Any = NO_DEFAULT) -> None:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise BadInput(f"Choice takes a list of values, or a dict of values and weights, not {values!r}.")
        if isinstance(values, set | frozenset):
            values = sorted(values, key=key_of)
        self._keep(values.items() if isinstance(values, Mapping) else [(value, 1) for value in values], default)

    @classmethod
    def weighted(cls, pairs: Iterable[tuple[Any, float]], default: Any) -> "Choice":
        choice = cls.__new__(cls)
        choice._keep(pairs, default)
        return choice

    def holding(self, pairs: Iterable[tuple[Any, float]], default: Any) -> "Choice":
        """A knob that means the same, with these values."""
        choice = copy.copy(self)
        choice._keep(pairs, default)
        return choice

    def _keep(self, pairs: Iterable[tuple[Any, float]], default: Any) -> None:
        self.default = default
        self.listed: dict[str, Any] = {}
        self.weights: dict[str, float] = {}
        for value, weight in pairs:
            key = key_of(value)
            if key in self.listed:
                raise BadInput(f"Choice has two values named {text_of(value)}. Give each a name of its own.")
            if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
                raise BadInput(f"Choice gives {text_of(value)} the weight {weight!r}. Use a finite number, 0 or more.")
            self.listed[key] = value
            if weight:
                self.weights[key] = weight
        if not self.weights:
            raise Empty("Choice has nothing to draw. Give it a value with a weight above 0.")
        self.ordered = tuple(self.listed[key] for key in self.weights)

    def __contains__(self, value: Any) -> bool:
        return key_of(value) in self.weights

    def __repr__(self) -> str:
        return f"Choice([{', '.join(map(text_of, self.ordered))}])"

    def draw(self, dice: Dice) -> Any:
        return next(self.preferred(dice, 1))

    def preferred(self, dice: Dice, draws: int) -> Iterator[Any]:
        # Weighted rendezvous hashing: each value runs its own race, so a new one takes cases and moves no others.
        ranked = sorted(self.weights, key=lambda key: ((dice / key).wait() / self.weights[key], key))
        return (self.listed[key] for key in ranked)

    def nearest(self, value: Any) -> Any:
        if value in self:
            return self.named(value)
        if all(type(number) in (int, float) for number in (value, *self.ordered)):
            return min(self.ordered, key=lambda number: abs(number - value))
        return self.ordered[0]

    def simpler(self, value: Any) -> list[Any]:
        return list(self.ordered[: list(self.weights).index(key_of(value))])

    def named(self, name: Any) -> Any:
        return self.listed[key_of(name)]


class Derived(Choice):
    """The plain value that a dependent knob returned. It follows from other knobs, so there is nothing to cover."""


# Numbers.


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
