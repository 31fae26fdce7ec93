"""The space as shrinking and blame walk it: which config is simpler, and valid steps from one to another."""

import bisect
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from kernvet.space.conditions import Terms, holds, is_power_of_two
from kernvet.space.config import Config, key_of
from kernvet.space.draws import changed, knob_at
from kernvet.space.knobs import Choice, Derived, Dice, Float, Int, Knob, Lengths, Number, is_number
from kernvet.space.rules import Rule, View
from kernvet.space.space import Space

SHORT = 10  # a range that can be listed, and tried in pairs with another
ALL_LANDMARKS = 16  # a range whose every value is tried: the runs inside a condition are that many anyway
RUNGS = 64  # a longer range is sampled; thresholds are still found exactly
T = TypeVar("T")

SAMPLES = 48  # draws from which the forms of dependent knobs, and what each rule reads, are learnt
SAMPLE_SEED = -1  # not a seed that a run is likely to have used
OFFERS = 4  # of each sort of value, for a knob without a ladder
REPAIRS = 12  # other changes tried beside one that a rule or a term refuses


# Each knob's values across the whole space, where a dependent knob has only those of one config.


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


def shuffled(values: Sequence[T], salt: str, count: int | None = None) -> list[T]:
    """The first `count` of an order that depends on the salt alone."""
    left, number = list(values), Dice(salt).below(2**256)
    found = []
    for _ in range(len(left) if count is None else min(count, len(left))):
        number, at = divmod(number, len(left))
        found.append(left.pop(at))
    return found


# Steps between configs.


class Moves:
    def __init__(self, space: Space, seen: Iterable[Config]) -> None:
        self.space, self.names = space, tuple(space.knobs)
        self.rules = [*space.rules, *(knob for knob in space.knobs.values() if isinstance(knob, Rule))]
        self.samples = [*seen, *(self.draw(index) for index in range(SAMPLES if self.rules else 0))]
        ranges = {name: range_of(self._forms(name)) for name in self.names}
        self.ranges: dict[str, Range] = {name: found for name, found in ranges.items() if found is not None}
        self.comparable = [name for name, found in self.ranges.items() if len(found.ladder) > 1]
        self.integers = [name for name in self.comparable if self.ranges[name].kind is int]
        self.floats = [name for name in self.comparable if self.ranges[name].kind is float]
        self.numbers = self.integers + self.floats
        self.opaque = [name for name in self.names if name not in self.ranges]
        self.ragged = [name for name in self.opaque if all(isinstance(knob, Lengths) for knob in self._forms(name))]

    def _forms(self, name: str) -> list[Knob]:
        knob = self.space.knobs[name]
        return [knob] if isinstance(knob, Knob) else [self.knob(name, config) for config in self.samples]

    @cached_property
    def partners(self) -> dict[str, list[str]]:
        """For each knob, those that share a rule with it."""
        groups = []
        for rule in self.rules:
            read = {name for name, knob in self.space.knobs.items() if knob is rule}
            for config in self.samples:
                rule(View(self.names, config, read))
            groups.append(read)
        return {a: [b for b in self.names if a != b and any({a, b} <= g for g in groups)] for a in self.names}

    def knob(self, name: str, config: Config) -> Knob:
        return knob_at(self.space, config, name)

    def draw(self, index: int) -> Config:
        return self.space.draw(seed=SAMPLE_SEED, index=index)

    def ladder(self, name: str) -> tuple[Any, ...]:
        return self.ranges[name].ladder

    def landmarks(self, name: str) -> frozenset[Any]:
        return self.ranges[name].landmarks

    def offers(self, name: str, config: Config, salt: str) -> list[Any]:
        """For a knob without a ladder: draws and landmarks, mixed."""
        knob = self.knob(name, config)
        drawn = [knob.draw(Dice(salt, name, number)) for number in range(OFFERS)]
        marks = [*shuffled(knob.landmarks[-OFFERS:], salt), *shuffled(knob.ordered[:RUNGS], salt, OFFERS)]
        return shuffled([*drawn, *marks], f"{salt}/{name}")

    def short(self, name: str) -> bool:
        return len(self.ladder(name)) <= SHORT

    def ordered(self, name: str, values: Collection[Any]) -> tuple[Any, ...]:
        if name in self.numbers:
            return tuple(sorted(values))
        ladder = self.ladder(name)
        return (*(v for v in ladder if v in values), *sorted((v for v in values if v not in ladder), key=key_of))

    def between(self, name: str, low: float, high: float) -> Sequence[Any]:
        """A number's values that lie strictly between two others, ascending."""
        values = self.ranges[name].values
        values = values if isinstance(values, range) else sorted(values)
        return values[bisect.bisect_right(values, low) : bisect.bisect_left(values, high)]

    def simpler(self, name: str, config: Config) -> Sequence[Any]:
        """Simplest first. For a number these are all the smaller values."""
        knob = self.knob(name, config)
        if isinstance(knob, Number):
            return knob.ordered[: bisect.bisect_left(knob.ordered, config[name])]
        return knob.simpler(config[name])

    def rank(self, config: Config) -> tuple[float, ...]:
        knobs = ((self.knob(name, config), config[name]) for name in self.names)
        return tuple(len(k.simpler(value)) if isinstance(k, Choice) else sum(k.parts(value)) for k, value in knobs)

    def differing(self, left: Config, right: Config) -> list[str]:
        unshared = (name for name in self.names if left[name] is not right[name])
        return [
            n for n in unshared if (left[n] != right[n] if n in self.ranges else key_of(left[n]) != key_of(right[n]))
        ]

    def distance(self, left: Config, right: Config) -> int:
        return len(self.differing(left, right))

    def change(self, config: Config, changes: Mapping[str, Any]) -> Config | None:
        new = changed(self.space, config, changes)
        return new if new is not None and self._sayable(new) else None

    def _sayable(self, config: Config) -> bool:
        """A dependent knob may take a form that no sample showed, such as None for a size. Terms cannot test that."""
        numbers = all(is_number(config[name]) for name in self.numbers)
        return numbers and all(isinstance(config[name], tuple) for name in self.ragged)

    def within(self, config: Config, name: str, value: Any, terms: Terms) -> Config | None:
        """`config` with this value, valid and satisfying the terms. One other knob gives way if it must."""
        if not holds((term for term in terms if term.knobs == (name,)), {name: value}):
            return None
        options = ({name: value, **repair} for repair in self._repairs(name, value, terms))
        for changes in islice((c for c in options if holds(terms, {**config, **c})), REPAIRS):
            new = self.change(config, changes)
            if new is not None and holds(terms, new):
                return new
        return None

    def _repairs(self, name: str, value: Any, terms: Terms) -> Iterator[dict[str, Any]]:
        yield {}
        compared = [other for term in terms if name in term.knobs for other in term.knobs if other != name]
        for other in dict.fromkeys([*compared, *self.partners[name]]):
            if other in self.comparable:
                ladder = self.ladder(other)
                if other in self.integers and name in self.integers and value in self.ranges[other].values:
                    yield {other: value}
                yield from ({other: v} for v in (ladder if self.short(other) else (ladder[0], ladder[-1], ladder[1])))

    def into(self, config: Config, terms: Terms, example: Config) -> Config | None:
        """`config`, with the knobs of each term that it breaks taken from an example that satisfies them all."""
        if not self._sayable(config):
            return None
        if holds(terms, config):
            return config
        new = self.change(config, {name: example[name] for term in terms for name in term.knobs})
        return new if new is not None and holds(terms, new) else None

    def simplest(self, config: Config, terms: Terms) -> Config:
        """The simplest config that satisfies the terms, as far as one knob at a time can tell. It runs nothing."""
        for name in self.comparable:
            for value in self.ladder(name):
                if value == config[name]:
                    break
                new = self.within(config, name, value, terms)
                if new is not None and self.rank(new) < self.rank(config):
                    config = new
                    break
        return config
