"""`Space`: knobs with constraints.

Beside the public methods, a space has these attributes for this package and the shrinker:
- `knobs`: a read-only mapping, in the order written, of what it draws. A dependent knob is a `Rule`: see `editing`;
- `declared`: the same before any narrowing;
- `rules`: its `where` and `narrow` predicates.
"""

import copy
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from kernvet.results import BadInput
from kernvet.space import drawing
from kernvet.space.config import Config
from kernvet.space.covering.cover import cover
from kernvet.space.dice import Dice
from kernvet.space.knobs import Knob
from kernvet.space.narrowing import narrowed
from kernvet.space.numbers import Number
from kernvet.space.rules import Rule, as_knob, place_of

RESERVED = ("get", "items", "keys", "values")  # a config is a mapping, so `c.values` is taken


class Space:
    """Each keyword is a knob, a fixed value, or a function of the other knobs that returns either."""

    def __init__(self, /, **knobs: Any) -> None:
        for name, knob in knobs.items():
            _check(name, knob)
        self.knobs: Mapping[str, Knob | Rule] = MappingProxyType({name: as_knob(name, knobs[name]) for name in knobs})
        self.declared = self.knobs
        self.rules: tuple[Rule, ...] = ()

    def where(self, predicate: Callable[[Config], Any], /) -> "Space":
        """This space without the configs that `predicate` refuses, which are invalid: `kernvet cover` excuses them."""
        space = copy.copy(self)
        space.rules = (*self.rules, _rule("where", predicate))
        return space

    def narrow(self, predicate: Callable[[Config], Any] | None = None, /, **knobs: Any) -> "Space":
        """A part of this space, for one suite. What it leaves out is still valid, and a hole unless another draws it.

        A keyword keeps a knob to a value, a list of values, or what it shares with another knob.
        """
        for name in knobs:
            if name not in self.knobs:
                raise BadInput(f"narrow: there is no knob {name!r}. The knobs are: {', '.join(self.knobs)}.")
        space = copy.copy(self)
        left = {name: narrowed(name, self.knobs[name], to) for name, to in knobs.items()}
        space.knobs = MappingProxyType({**self.knobs, **left})
        if predicate is not None:
            space.rules = (*self.rules, _rule("narrow", predicate))
        return space

    def draw(self, *, seed: int = 0, index: int = 0) -> Config:
        """The same config for the same seed and index, on any machine."""
        if type(seed) is not int or type(index) is not int:
            raise BadInput(f"draw needs whole numbers, not seed={seed!r}, index={index!r}.")
        return drawing.draw(self, Dice(seed, index))

    def cover(self, strength: int = 2, /) -> list[Config]:
        """A short list of configs that holds every valid combination of the levels of `strength` knobs."""
        return cover(self, strength)

    def __repr__(self) -> str:
        knobs = (f"{name}={'...' if isinstance(knob, Rule) else repr(knob)}" for name, knob in self.knobs.items())
        return f"Space({', '.join(knobs)})" + "".join(f".{rule.kind}(...)" for rule in self.rules)


def _check(name: str, knob: Any) -> None:
    if name in RESERVED or name.startswith("_"):
        raise BadInput(f"A knob cannot be named {name!r}: a config uses c.{name} itself. Rename it.")
    for value in knob.asked if isinstance(knob, Number) else ():
        if value not in knob:
            raise BadInput(f"{name} is {knob!r}, which lacks its favourite {value}.")


def _rule(kind: str, predicate: Any) -> Rule:
    if not callable(predicate):
        raise BadInput(f"{kind} takes a function of a config, such as lambda c: c.d <= 128, not {predicate!r}.")
    return Rule(kind, predicate, place_of(predicate))
