"""Which values a search tries for a knob, and for how long: a few likely ones first, then all that it can afford."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.space.dice import Dice
from kernvet.space.knobs import Choice, Knob
from kernvet.space.numbers import Int, is_number
from kernvet.space.rules import Rule
from kernvet.space.search import Excused, Goal, Options, Outcome, Search

LIKELY_DRAWS = 16  # before landmarks are tried, so that a rule such as `d % 4 == 0` leaves the draws their variety
WIDE_DRAWS = 256  # stand in for the values of a knob that has too many to list
LISTED = 2**16  # an Int with up to this many values is searched in full

Values = Callable[[Knob, Dice, Mapping[str, Any]], Iterable[Any]]


def likely(knob: Knob, dice: Dice, others: Mapping[str, Any]) -> Iterator[Any]:
    yield from knob.preferred(dice, LIKELY_DRAWS)
    if not isinstance(knob, Choice):
        yield from knob.favourites
        yield from _turned(knob.landmarks, dice)
        yield from (knob.nearest(value) for value in others.values() if is_number(value) and value in knob)


def extreme(knob: Knob, dice: Dice, others: Mapping[str, Any]) -> Iterable[Any]:
    """Simplest first, which is where a limit on a sum or a product of many knobs is met."""
    return knob.ordered if isinstance(knob, Choice) else (*knob.ordered[:2], knob.ordered[-1])


def every(knob: Knob, dice: Dice, others: Mapping[str, Any]) -> Iterable[Any]:
    if isinstance(knob, Choice):
        return knob.preferred(dice, 1)
    if isinstance(knob, Int) and len(knob.ordered) <= LISTED:
        return _turned(knob.ordered, dice)
    return itertools.chain(likely(knob, dice, others), knob.preferred(dice, WIDE_DRAWS), knob.ordered[:WIDE_DRAWS])


def _turned(values: Sequence[Any], dice: Dice) -> Iterable[Any]:
    start = (dice / "start").below(len(values))
    return itertools.chain(values[start:], values[:start])


@dataclass(frozen=True)
class Effort:
    values: Values
    steps: int


def distinct(knob: Knob, values: Iterable[Any]) -> Iterator[Any]:
    if isinstance(knob, Choice):  # these are distinct already, and may be unhashable
        yield from values
        return
    seen = set()
    for value in values:
        if value not in seen:
            seen.add(value)
            yield value


def attempt(
    knobs: Mapping[str, Knob | Rule],
    goals: Sequence[Goal],
    options: Callable[[Values], Options],
    efforts: Sequence[Effort],
    excused: Excused | None = None,
) -> Outcome:
    """Searches with each effort in turn, until one succeeds."""
    touched: set[str] = set()
    for effort in efforts:
        outcome = Search(knobs, options(effort.values), effort.steps, excused).run(goals)
        outcome.touched = touched = touched | outcome.touched
        if outcome.values is not None or outcome.proved:
            break
    return outcome
