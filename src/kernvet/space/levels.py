"""Levels: the few classes of a knob's values that coverage counts.

Each value of a `Choice` is a level. A number has its two ends, its favourites and its interior. Where the range moves
with other knobs, the ends are "low" and "high", wherever they then lie. `Lengths` is at the level of each of its parts.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import key_of, name_of
from kernvet.space.draws import goals_of
from kernvet.space.knobs import Choice, Derived, Dice, Knob, Lengths, is_number
from kernvet.space.rules import (
    Effort,
    Excused,
    Goal,
    Guards,
    Outcome,
    Rule,
    Search,
    Values,
    View,
    apart,
    attempt,
    distinct,
    every,
    extreme,
    likely,
    resolve,
)

SURVEY_STEPS = 1_000  # about as many contexts in which a dependent knob is looked at, to learn its levels
MOST_LEVELS = 32  # a dependent knob with more is a number in disguise: only its extreme contexts count
# QUICK is for packing rows, where a wrong "no" costs at most a row. THOROUGH decides what is valid: its last effort
# can list an Int in full.
QUICK = (Effort(extreme, 300), Effort(likely, 300))
THOROUGH = (Effort(extreme, 5_000), Effort(likely, 5_000), Effort(every, 100_000))
# A limit on a product of wide knobs rules out many combinations, and none can be proved so. After a few such searches
# the rest are shorter.
WEARY = (Effort(extreme, 2_000), Effort(likely, 1_000), Effort(every, 5_000))
PATIENCE = 2  # such searches
FIXED_DICE = Dice("feasibility")
Cell = tuple[int, ...]

MOST_CELLS = 2_000_000  # listing more takes minutes and gigabytes


@dataclass(frozen=True, eq=False)
class Level:
    kind: str  # "value", "low", "high" or "interior"
    key: str = ""
    value: Any = None
    outside: frozenset[Any] = frozenset()  # the numbers that the interior leaves to other levels
    moving: bool = False  # whether the interior also leaves out the ends of the moment

    @classmethod
    def of(cls, value: Any) -> "Level":
        return cls("value", key_of(value), value)

    @property
    def name(self) -> Any:
        return name_of(self.value) if self.kind == "value" else self.kind

    def holds(self, knob: Knob, value: Any) -> bool:
        if self.kind == "value":
            return (isinstance(knob, Lengths) and self.value in value) or key_of(value) == self.key
        if self.kind == "interior":
            ends = knob.ends if self.moving else ()
            return any(is_number(part) and part not in self.outside and part not in ends for part in knob.parts(value))
        return bool(knob.ends) and knob.ends[self.kind == "high"] in knob.parts(value)

    def among(self, knob: Knob, values: Iterable[Any]) -> Iterable[Any]:
        """The knob's values at this level: its only one, or as many as can be made of `values`."""
        if self.kind == "interior":
            return (value for value in values if self.holds(knob, value)) if _has_interior(knob, self) else ()
        if self.kind == "value" and self.value in knob:
            return [knob.named(self.value)]
        points = [self.value] if self.kind == "value" else knob.ends[self.kind == "high" :][:1]
        if isinstance(knob, Lengths):
            return knob.holding(points[0], values)
        return () if self.kind == "value" else points


Forms = Sequence[Knob]  # one knob of one space: as written, or for a dependent knob as it is in each context seen


def levels_of(declarations: Sequence[Forms]) -> list[Level]:
    """The levels of a knob that one or more spaces declare. Its ends are those of all their ranges together."""
    forms = [knob for forms in declarations for knob in forms if not isinstance(knob, Derived)]
    listed = [value for knob in forms if isinstance(knob, Choice) for value in knob.listed.values()]
    ranges = [knob for knob in forms if knob.ends]
    lows, highs = (_still(declarations, end) for end in (0, 1))
    points = {value for knob in ranges for value in knob.favourites} | {*sorted(lows)[:1], *sorted(highs)[-1:]}
    levels = list({level.key: level for level in map(Level.of, [*listed, *sorted(points)])}.values())
    if not ranges:
        return levels
    outside = frozenset(points | {value for value in listed if is_number(value)})
    interior = Level("interior", outside=outside, moving=not (lows and highs))
    inside = any(_has_interior(knob, interior) for knob in ranges)
    return [Level("low")] * (not lows) + levels + [Level("high")] * (not highs) + [interior] * inside


def _still(declarations: Sequence[Forms], end: int) -> list[Any]:
    """Where this end lies, in each declaration in which it does not move."""
    ranges = ([knob for knob in forms if knob.ends] for forms in declarations)
    return [knobs[0].ends[end] for knobs in ranges if len({knob.ends[end] for knob in knobs}) == 1]


def _has_interior(knob: Knob, interior: Level) -> bool:
    if isinstance(knob, Lengths):
        return knob.count > 0 and _has_interior(knob.each, interior)
    enough = len(interior.outside) + len(knob.ends) + 1 if knob.ends else None
    return any(interior.holds(knob, value) for value in knob.ordered[:enough])


def forms_of(knobs: Mapping[str, Knob | Rule], name: str) -> Forms:
    knob = knobs[name]
    if isinstance(knob, Knob):
        return [knob]
    extremes = _survey(knobs, knob, extreme)
    forms = extremes + _survey(knobs, knob, every)
    return forms if len(levels_of([forms])) <= MOST_LEVELS else extremes


def _survey(knobs: Mapping[str, Knob | Rule], rule: Rule, values: Values) -> list[Knob]:
    forms: list[Knob] = []

    def note(view: View) -> bool:
        if (form := resolve(rule, view)) is not None:
            forms.append(form)
        return False

    def options(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
        return values(knob, Dice("survey", name), others)

    # A context on which the function fails may be one that a `where` rules out. If it is not, a search will raise.
    Search(knobs, options, SURVEY_STEPS, lambda failure: True).run([Rule(rule.kind, note, rule.place)])
    return forms


# The question that covering and holes ask of a space, many times over: can these levels occur in one config?
#
# Rules are opaque, so which knobs they tie together is learnt by running them. Goals are kept in groups that share no
# knob. An answer for a group stands whatever the knobs outside it are, and is remembered; a search that strays outside
# its group enlarges the group and is run again.


Wanted = Mapping[str, Level]


def is_among(level: Level, knob: Knob) -> bool:
    return any(True for _ in level.among(knob, every(knob, FIXED_DICE, {})))


@dataclass(eq=False)
class _Group:
    goals: list[Goal]
    knobs: set[str] = field(default_factory=set)
    answers: dict[tuple[frozenset[Any], bool], Outcome] = field(default_factory=dict)
    failures: int = 0  # thorough searches that gave up


class Feasibility:
    def __init__(self, knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule], guards: Excused | None = None) -> None:
        self.knobs, self.goals, self.guards = knobs, goals_of(knobs, rules), guards or Guards(knobs, rules)
        self.work = 0  # how many times a knob has been branched on
        self._groups = [_Group([goal]) for goal in self.goals]
        self._has: dict[tuple[str, Level], bool] = {}

    def allows(self, wanted: Wanted, *, quick: bool = False) -> bool:
        return self.ask(wanted, quick=quick).values is not None

    def ask(self, wanted: Wanted, *, quick: bool = False) -> Outcome:
        """Values for the knobs that rules need, such that the others can take their wanted levels; or why not."""
        if not all(self.has(name, level) for name, level in wanted.items()):
            return Outcome()
        values: dict[str, Any] = {}
        for group in self._groups:
            outcome = self._answer(group, wanted, quick)
            if outcome.values is None:
                return outcome
            if not outcome.touched <= group.knobs:
                self._enlarge(group, outcome.touched)
                return self.ask(wanted, quick=quick)
            values |= outcome.values
        return Outcome(values)

    def has(self, name: str, level: Level) -> bool:
        """Whether the knob has a value at this level, rules aside. A dependent knob is left to the search."""
        if (name, level) not in self._has:
            knob = self.knobs[name]
            self._has[name, level] = isinstance(knob, Rule) or is_among(level, knob)
        return self._has[name, level]

    def values(self, wanted: Wanted, dice: Dice, *, proof: Wanted) -> dict[str, Any] | None:
        """Values at the `wanted` levels, drawn if that is easy, else as found when the levels `proof` were allowed."""
        drawn = apart(self.goals, lambda goals: self._search(goals, wanted, dice, THOROUGH[1:2])).values
        if drawn is None:
            drawn = self.ask(proof, quick=True).values or self.ask(proof).values
        if drawn is None:
            return None
        for name in wanted.keys() - drawn.keys():
            drawn |= self._search([name], wanted, dice, THOROUGH[1:]).values or {}
        return drawn

    def _answer(self, group: _Group, wanted: Wanted, quick: bool) -> Outcome:
        own = frozenset(item for item in wanted.items() if item[0] in group.knobs)
        if (own, quick) not in group.answers:
            # The wanted knobs go first: they have few values, and spare the search the contexts that lack them.
            goals = [*sorted(name for name, level in own if level.kind == "value"), *group.goals]
            goals += sorted(name for name, _ in own)
            efforts = QUICK if quick else THOROUGH if group.failures < PATIENCE else WEARY
            group.answers[own, quick] = outcome = self._search(goals, dict(own), FIXED_DICE, efforts)
            group.failures += outcome.gave_up and not quick
        return group.answers[own, quick]

    def _search(self, goals: Sequence[Goal], wanted: Wanted, dice: Dice, efforts: Sequence[Effort]) -> Outcome:
        def options(values: Values, name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
            self.work += 1
            tried = distinct(knob, values(knob, dice / name, others))
            return wanted[name].among(knob, tried) if name in wanted else tried

        return attempt(self.knobs, goals, options, efforts, self.guards)

    def _enlarge(self, group: _Group, knobs: set[str]) -> None:
        joined = [other for other in self._groups if other is group or other.knobs & knobs]
        goals = [goal for goal in self.goals if any(goal in other.goals for other in joined)]
        merged = _Group(goals, knobs.union(*(other.knobs for other in joined)))
        if len(joined) == 1:
            merged.answers = group.answers
        self._groups = [other for other in self._groups if other not in joined] + [merged]


# Knobs as a grid of levels. Each level of each knob has a number, and a cell is a sorted tuple of such numbers.


class Grid:
    def __init__(self, levels: Mapping[str, Sequence[Level]]) -> None:
        self.order = list(levels)
        self.items = [(name, level) for name in sorted(levels) for level in levels[name]]
        self.columns: dict[str, list[int]] = {}
        for number, (name, _) in enumerate(self.items):
            self.columns.setdefault(name, []).append(number)

    def depth(self, strength: int) -> int:
        """The size of the cells that `strength` asks for, once it is checked."""
        if type(strength) is not int or strength < 1:
            raise BadInput(f"The strength is the number of knobs to combine, 1 or more, not {strength!r}.")
        size = min(strength, len(self.columns))
        counts = [1] + [0] * size
        for column in self.columns.values():
            for knobs in range(size, 0, -1):
                counts[knobs] += counts[knobs - 1] * len(column)
        if max(counts) > MOST_CELLS:
            raise BadInput(
                f"Strength {strength} over {len(self.columns)} knobs makes {max(counts):,} combinations, and the limit "
                f"is {MOST_CELLS:,}. Lower the strength, or turn long Choices of numbers into Ints."
            )
        return size

    def wanted(self, cell: Iterable[int]) -> dict[str, Level]:
        return dict(self.items[number] for number in cell)

    def spelled(self, cell: Cell) -> dict[str, Any]:
        wanted = self.wanted(cell)
        return {name: wanted[name].name for name in self.order if name in wanted}

    def larger(self, cells: Mapping[Cell, Any]) -> Iterator[Cell]:
        """The cells of one more knob, all of whose parts are among `cells`."""
        for cell in cells:
            start = self.columns[self.items[cell[-1]][0]][-1] + 1 if cell else 0
            stems = list(itertools.combinations(cell, len(cell) - 1)) if cell else []
            for number in range(start, len(self.items)):
                for stem in stems:
                    if (*stem, number) not in cells:
                        break
                else:
                    yield (*cell, number)
