"""`Lengths`: the lengths of a ragged batch."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from kernvet.results import BadInput
from kernvet.space.dice import Dice
from kernvet.space.knobs import NO_DEFAULT, Knob
from kernvet.space.numbers import Int

ALIKE_ONE_IN = 8  # how often all lengths are equal: kernels take a fast path there, which chance alone would miss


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
