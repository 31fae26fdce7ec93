"""`Space`: knobs with constraints, how it is narrowed, and the plan of a run over it."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space import draws
from kernvet.space.config import Config, digest, key_of, text_of
from kernvet.space.cover import cover
from kernvet.space.knobs import NO_DEFAULT, Choice, Dice, Empty, Float, Int, Knob, Lengths, Number
from kernvet.space.rules import Domain, Rule, View, as_knob, is_dependent, place_of, resolve

RESERVED = ("get", "items", "keys", "values")  # a config is a mapping, so `c.values` is taken


class Space(Domain):
    """Each keyword is a knob, a fixed value, or a function of the other knobs that returns either."""

    def __init__(self, /, **knobs: Any) -> None:
        for name, knob in knobs.items():
            _check(name, knob)
        self.knobs = MappingProxyType({name: as_knob(name, knobs[name]) for name in knobs})
        self.declared = self.knobs  # as they were before any narrowing
        self.rules = ()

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
        return draws.draw(self, Dice(seed, index))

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


# The keywords of `Space.narrow`: what is left of a knob.


def narrowed(name: str, knob: Knob | Rule, to: Any) -> Knob | Rule:
    """`to` is a value, a list of values, a knob, or a function of the config that returns a value or a knob."""
    reweigh = isinstance(to, Choice | dict)
    if isinstance(to, list | dict | set | range):
        to = Choice(to)
    elif isinstance(knob, Choice) and is_dependent(to) and any(to is value for value in knob.ordered):
        to = Choice([to])
    limit = as_knob(name, to)
    if isinstance(knob, Knob) and isinstance(limit, Knob):
        return _checked(name, knob, limit, reweigh)

    def both(view: View) -> Knob:
        wide, narrow = resolve(knob, view), resolve(limit, view)
        if wide is None or narrow is None:
            raise Empty
        return _common(wide, narrow, reweigh)

    place = next(rule.place for rule in (limit, knob) if isinstance(rule, Rule))
    return Rule(f"narrowed knob {name}", both, place)


def _checked(name: str, knob: Knob, limit: Knob, reweigh: bool) -> Knob:
    for value in limit.ordered if isinstance(limit, Choice) else ():
        if not _has(knob, value):
            raise BadInput(f"narrow cannot add values: {name} is {knob!r}, which lacks {text_of(value)}.")
    try:
        return _common(knob, limit, reweigh)
    except Empty:
        raise BadInput(f"narrow leaves {name} no value: {knob!r} and {limit!r} share none.") from None


def _has(knob: Knob, value: Any) -> bool:
    return key_of(value) in knob.listed if isinstance(knob, Choice) else value in knob


def _common(knob: Knob, limit: Knob, reweigh: bool) -> Knob:
    default = knob.default if limit.default is NO_DEFAULT else limit.default
    if isinstance(limit, Choice):
        weights = limit.weights if reweigh or not isinstance(knob, Choice) else limit.weights | knob.weights
        kept = [key for key in limit.weights if _has(knob, limit.listed[key])]
        if isinstance(knob, Choice):
            kept = [key for key in knob.listed if key in kept]
        kind = knob if isinstance(knob, Choice) else limit  # a computed value stays one, and so does a flag
        return kind.holding([(knob.named(limit.listed[key]), weights[key]) for key in kept], default)
    if isinstance(knob, Choice):
        pairs = [(knob.listed[key], weight) for key, weight in knob.weights.items() if knob.listed[key] in limit]
        return knob.holding(pairs, default)
    low, high = max(knob.ends[0], limit.ends[0]), min(knob.ends[1], limit.ends[1])
    favourites = {*knob.favourites, *limit.favourites}
    if isinstance(knob, Int) and isinstance(limit, Int):
        return _common_ints(knob, limit, favourites, default)
    if isinstance(knob, Float) and isinstance(limit, Float):
        return Float(low, high, favourites=favourites, default=default)
    if isinstance(knob, Lengths) and isinstance(limit, Lengths) and knob.count == limit.count:
        return Lengths(low, high, count=knob.count, default=default)
    raise BadInput(f"{knob!r} cannot be narrowed to {limit!r}. Use a knob of the same kind, or a list of values.")


def _common_ints(knob: Int, limit: Int, favourites: set[int], default: Any) -> Int:
    pow2, step = knob.pow2 or limit.pow2, math.lcm(knob.step, limit.step)
    low, high = max(knob.low, limit.low), min(knob.high, limit.high)
    starts = range(low + (knob.low - low) % knob.step, min(high, low + step) + 1, knob.step)
    first = next((value for value in starts if (value - limit.low) % limit.step == 0), high + 1)
    return Int(first, high, step=step, pow2=pow2, favourites=favourites, default=default)


# What a run runs: weighted draws, topped up until every valid combination of levels is among them.


@dataclass(frozen=True)
class Entry:
    label: str  # a draw's index, or for a top-up a hash of its config, which starts with "t"
    config: Config


def plan(space: Space, seed: int, cases: int, strength: int = 2) -> tuple[Entry, ...]:
    """Draws 0 to `cases - 1`, then the top-ups. Strength 0 asks for none."""
    drawn = [Entry(str(index), space.draw(seed=seed, index=index)) for index in range(cases)]
    extra = cover(space, strength, after=[entry.config for entry in drawn], seed=seed) if strength else []
    return *drawn, *(Entry(digest(config), config) for config in extra)
