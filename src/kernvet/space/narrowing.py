"""The keywords of `Space.narrow`: what is left of a knob."""

import math
from typing import Any

from kernvet.results import BadInput
from kernvet.space.knobs import NO_DEFAULT, Choice, Empty, Knob
from kernvet.space.lengths import Lengths
from kernvet.space.names import key_of, text_of
from kernvet.space.numbers import Float, Int
from kernvet.space.rules import Rule, View, as_knob, is_dependent, resolve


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
