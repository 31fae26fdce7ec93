"""Levels: the few classes of a knob's values that coverage counts.

Each value of a `Choice` is a level. A number has its two ends, its favourites and its interior. Where the range moves
with other knobs, the ends are "low" and "high", wherever they then lie. `Lengths` is at the level of each of its parts.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.space.dice import Dice
from kernvet.space.efforts import Values, every, extreme
from kernvet.space.knobs import Choice, Derived, Knob
from kernvet.space.lengths import Lengths
from kernvet.space.names import key_of, name_of
from kernvet.space.numbers import is_number
from kernvet.space.rules import Rule, View, resolve
from kernvet.space.search import Search

SURVEY_STEPS = 1_000  # about as many contexts in which a dependent knob is looked at, to learn its levels
MOST_LEVELS = 32  # a dependent knob with more is a number in disguise: only its extreme contexts count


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
