"""Draws. A knob's value is a hash of (seed, index, knob name), and gives way only to a rule that reads it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernvet.results import BadInput
from kernvet.space.config import Config
from kernvet.space.dice import Dice
from kernvet.space.efforts import Values, attempt, distinct
from kernvet.space.knobs import Knob
from kernvet.space.rules import Rule
from kernvet.space.search import Goal, Options, Outcome, apart

if TYPE_CHECKING:
    from kernvet.space.space import Space


def goals_of(knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule]) -> list[Goal]:
    """The constraints as they were written, then the dependent knobs by name: the order of knobs decides nothing."""
    return [*rules, *sorted(name for name, knob in knobs.items() if isinstance(knob, Rule))]


def draw(space: "Space", dice: Dice) -> Config:
    def options(values: Values) -> Options:
        return lambda name, knob, others: distinct(knob, values(knob, dice / name, others))

    def solve(goals: Sequence[Goal]) -> Outcome:
        return attempt(space.knobs, goals, options)

    outcome = apart(goals_of(space.knobs, space.rules), solve)
    if outcome.values is None:
        raise BadInput(_unsatisfiable(outcome))
    return filled(space, outcome.values, dice)


def filled(space: "Space", values: Mapping[str, Any], dice: Dice) -> Config:
    """`values`, with a draw for each knob that no rule needed."""
    free = {
        name: knob.draw(dice / name)
        for name, knob in space.knobs.items()
        if name not in values and isinstance(knob, Knob)
    }
    return Config({name: values[name] if name in values else free[name] for name in space.knobs})


def _unsatisfiable(outcome: Outcome) -> str:
    *others, last = map(str, outcome.blamed)
    rules = f"{last} together with {' and '.join(others)}" if others else last
    knobs = ", ".join(sorted(outcome.touched)) or "the knobs"
    if outcome.gave_up:
        return (
            f"Gave up looking for values of {knobs} that satisfy {rules}. If there are any, "
            "compute one knob from the others: b=lambda c: kv.Int(c.a, 64)."
        )
    return f"The space is empty: found no values of {knobs} that satisfy {rules}. Loosen it, or widen the knobs."
