"""Each knob's values across the whole space, where a dependent knob has only those of one config."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.space.knobs import Choice, Derived, Knob
from kernvet.space.names import key_of
from kernvet.space.numbers import Float, Int, Number, is_number
from kernvet.space.shrinking.conditions import is_power_of_two

SHORT = 10  # a range that can be listed, and tried in pairs with another
ALL_LANDMARKS = 16  # a range whose every value is tried: the runs inside a condition are that many anyway
RUNGS = 64  # a longer range is sampled; thresholds are still found exactly


@dataclass(frozen=True)
class Range:
    values: Sequence[Any]  # all of them, simplest first; perhaps a long `range`
    ladder: tuple[Any, ...]  # all of them, or a sample
    landmarks: frozenset[Any]  # ends, favourites and powers of two
    favourites: frozenset[Any]
    kind: type  # int, float, or object for values that have no order
    derived: bool


def range_of(knobs: Sequence[Knob]) -> Range | None:
    """From the forms that one knob took in several configs. None if a term cannot speak of its values."""
    numbers = [knob for knob in knobs if isinstance(knob, Number)]
    choices = [knob for knob in knobs if isinstance(knob, Choice)]
    listed = list({key_of(value): value for knob in choices for value in knob.ordered}.values())
    if len(numbers) + len(choices) < len(knobs) or not _distinct(listed):
        return None
    derived = all(isinstance(knob, Derived) for knob in knobs)
    favourites = frozenset(value for knob in numbers for value in knob.favourites)
    numeric = all(map(is_number, listed))
    if numbers and not numeric:
        return None
    if any(isinstance(knob, Float) for knob in numbers):
        ends = [*listed, *(end for knob in numbers for end in knob.ends)]
        whole = Float(min(ends), max(ends), favourites=favourites)
        return Range(whole.ordered, tuple(whole.ordered), favourites | set(whole.landmarks), favourites, float, derived)
    if not numbers and not (derived and numeric):
        kind = int if all(type(value) is int for value in listed) else object
        return Range(listed, tuple(listed), frozenset(listed), frozenset(), kind, derived)
    if not all(type(value) is int for value in listed):
        return None
    return _of_integers(_joined([knob for knob in numbers if isinstance(knob, Int)], listed), favourites, derived)


def _distinct(values: list[Any]) -> bool:
    try:
        return all(isinstance(value, Hashable) for value in values) and len(set(values)) == len(values)
    except TypeError:  # a tuple that holds a list
        return False


def _joined(knobs: list[Int], listed: list[int]) -> Sequence[int]:
    if all(knob.pow2 for knob in knobs):
        return sorted({*listed, *(value for knob in knobs for value in knob.ordered)})
    some = [*listed, *(value for knob in knobs for value in (*knob.ordered[:2], knob.high))]
    return range(min(some), max(some) + 1, math.gcd(*(value - some[0] for value in some)) or 1)


def _of_integers(values: Sequence[int], favourites: frozenset[int], derived: bool) -> Range:
    powers = (2**power for power in range(values[-1].bit_length()))
    marks = {values[0], values[-1], *favourites, *(value for value in (0, *powers) if value in values)}
    ladder: Iterable[int] = values
    if len(values) > RUNGS:
        step = values[1] - values[0]
        beside = (mark + side for mark in marks if is_power_of_two(mark) for side in (-step, step, mark // 2))
        stride = len(values) // RUNGS | 1  # odd, so that the sample has every alignment
        ladder = {*marks, *values[:ALL_LANDMARKS], *values[::stride], *(value for value in beside if value in values)}
    landmarks = frozenset(values if len(values) <= ALL_LANDMARKS else marks)
    return Range(values, tuple(sorted(ladder)), landmarks, favourites, int, derived)
