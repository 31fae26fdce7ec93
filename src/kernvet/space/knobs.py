"""What every knob can do, and `Choice`. Only the constructors are public.

For shrinking, a knob has:
- `value in knob`;
- `knob.ordered`: a sequence of its values, simplest first. For `Int` it holds them all, ascending, and may be a long
  `range`; for `Float` and `Lengths` it is a ladder of samples;
- `knob.simpler(value)`: a short list of values simpler than `value`, boldest first. Taking the first that still fails,
  again and again, bisects a number;
- `knob.nearest(value)`: its closest value to one that it may lack;
- `knob.ends`, `knob.favourites` and `knob.landmarks`, which are empty for a `Choice`.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import key_of, text_of
from kernvet.space.dice import Dice

NO_DEFAULT: Any = type("NoDefault", (), {"__repr__": lambda self: "<none>"})()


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
