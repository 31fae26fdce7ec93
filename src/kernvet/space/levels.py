"""Levels: the few classes of a knob's values that coverage counts.

Each value of a `Choice` is a level. A number has its two ends, its favourites and its interior. Where the range moves
with other knobs, the ends are "low" and "high", wherever they then lie.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernvet.results import BadInput
from kernvet.space.dice import Dice
from kernvet.space.efforts import Values, every, extreme
from kernvet.space.knobs import Choice, Derived, Knob
from kernvet.space.lengths import Lengths
from kernvet.space.names import key_of, name_of
from kernvet.space.numbers import Int, is_number
from kernvet.space.rules import Rule, View, resolve
from kernvet.space.search import Search

SURVEY_STEPS = 2_000  # contexts in which a dependent knob is looked at, to learn its levels
MOST_LEVELS = 32  # a dependent knob with more is a number in disguise: only its extreme contexts count


@dataclass(frozen=True)
class Level:
    kind: str  # "value", "low", "high" or "interior"
    key: str = ""
    value: Any = field(default=None, compare=False)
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
            return key_of(value) == self.key
        if self.kind == "interior":
            ends = knob.ends if self.moving else ()
            return any(is_number(part) and part not in self.outside and part not in ends for part in knob.parts(value))
        return bool(knob.ends) and knob.ends[self.kind == "high"] in knob.parts(value)

    def among(self, knob: Knob, values: Iterable[Any]) -> Iterable[Any]:
        """Those of `values` at this level; or its one value, whether or not `values` has it."""
        if self.kind == "value":
            return [knob.named(self.value)] if self.value in knob else []
        if self.kind != "interior" and not isinstance(knob, Lengths):
            return knob.ends[self.kind == "high" :][:1]
        return (value for value in values if self.holds(knob, value))


def levels_of(fixed: Sequence[Knob], moving: Sequence[Knob] = ()) -> list[Level]:
    """The levels of one knob, from all its forms: those that stand as written, and those seen of a dependent knob."""
    forms = [knob for knob in (*fixed, *moving) if not isinstance(knob, Derived)]
    listed = [value for knob in forms if isinstance(knob, Choice) for value in knob.listed.values()]
    ranges = [knob for knob in forms if knob.ends]
    still = [knob for knob in fixed if knob.ends and not isinstance(knob, Lengths)]
    points = {value for knob in ranges for value in knob.favourites}
    if still:
        points |= {min(knob.ends[0] for knob in still), max(knob.ends[1] for knob in still)}
    levels = list(dict.fromkeys(map(Level.of, [*listed, *sorted(points)])))
    if ranges and not still:
        levels = [Level("low"), *levels, Level("high")]
    outside = frozenset(points | {value for value in listed if is_number(value)})
    interior = Level("interior", outside=outside, moving=not still)
    return levels + [interior] * any(_has_interior(knob, interior) for knob in ranges)


def _has_interior(knob: Knob, interior: Level) -> bool:
    enough = len(interior.outside) + 3 if isinstance(knob, Int) else None
    return any(interior.holds(knob, value) for value in knob.ordered[:enough])


def forms_of(knobs: Mapping[str, Knob | Rule], name: str) -> tuple[list[Knob], list[Knob]]:
    """The arguments of `levels_of` for one knob of a space."""
    knob = knobs[name]
    if isinstance(knob, Knob):
        return [knob], []
    extremes = _survey(knobs, knob, extreme)
    forms = extremes + _survey(knobs, knob, every)
    return [], forms if len(levels_of([], forms)) <= MOST_LEVELS else extremes


def _survey(knobs: Mapping[str, Knob | Rule], rule: Rule, values: Values) -> list[Knob]:
    forms: list[Knob] = []

    def note(view: View) -> bool:
        try:
            if (form := resolve(rule, view)) is not None:
                forms.append(form)
        except BadInput:
            pass  # this context may be one that a `where` rules out; if it is not, a draw will raise
        return False

    dice = Dice("survey")
    search = Search(knobs, lambda name, knob, others: values(knob, dice / name, others), SURVEY_STEPS)
    search.run([Rule(rule.kind, note, rule.place)])
    return forms
