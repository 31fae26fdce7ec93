"""Draws. A knob's value is a hash of (seed, index, knob name), and gives way only to a rule that reads it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernvet.core.result import BadInput
from kernvet.space.config import Config
from kernvet.space.dice import Dice
from kernvet.space.knobs import Knob
from kernvet.space.rules import Rule
from kernvet.space.search import (
    Effort,
    Goal,
    Guards,
    Options,
    Outcome,
    Values,
    apart,
    attempt,
    distinct,
    every,
    extreme,
    likely,
)

if TYPE_CHECKING:
    from kernvet.space.space import Space

# A step takes a few microseconds, so a space that cannot be satisfied says so within a second or two.
NEAR = (Effort(likely, 5_000),)
FAR = (Effort(extreme, 20_000), Effort(every, 150_000))


def goals_of(knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule]) -> list[Goal]:
    """The constraints as they were written, then the dependent knobs by name: the order of knobs decides nothing."""
    return [*rules, *sorted(name for name, knob in knobs.items() if isinstance(knob, Rule))]


def draw(space: "Space", dice: Dice) -> Config:
    outcome = apart(goals_of(space.knobs, space.rules), lambda goals: _solve(space, goals, dice))
    if outcome.values is None:
        raise BadInput(_unsatisfiable(space, outcome, dice))
    return filled(space, outcome.values, dice)


def _solve(space: "Space", goals: Sequence[Goal], dice: Dice) -> Outcome:
    def search(efforts: Sequence[Effort], held: Mapping[str, Any]) -> Outcome:
        def options(values: Values) -> Options:
            def of(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
                if name in held:
                    return [knob.nearest(held[name])]
                return distinct(knob, values(knob, dice / name, others))

            return of

        return attempt(space.knobs, goals, options, efforts, Guards(space.knobs, space.rules))

    first = search(NEAR, {})
    if first.values is not None or first.proved:
        return first
    outcome = search(FAR, {})
    outcome.touched |= first.touched
    # That search ends in the same corner for every index. Let each knob in turn go back towards its own draw.
    for name in sorted(outcome.values or (), key=lambda name: (dice / name / "turn").unit()):
        freed = search(NEAR, {other: value for other, value in (outcome.values or {}).items() if other != name})
        outcome.touched |= freed.touched
        outcome.values = freed.values or outcome.values
    return outcome


def filled(space: "Space", values: Mapping[str, Any], dice: Dice) -> Config:
    """`values`, with a draw for each knob that no rule needed."""
    free = {
        name: knob.draw(dice / name)
        for name, knob in space.knobs.items()
        if name not in values and isinstance(knob, Knob)
    }
    return Config({name: values[name] if name in values else free[name] for name in space.knobs})


def _unsatisfiable(space: "Space", outcome: Outcome, dice: Dice) -> str:
    outcome = _fewest_to_blame(space, outcome, dice)
    *others, last = map(str, outcome.blamed or space.rules)
    rules = f"{last} together with {' and '.join(others)}" if others else last
    knobs = ", ".join(sorted(outcome.touched)) or "the knobs"
    quoted = "".join(f"\n  {line}" for line in dict.fromkeys(map(Rule.source, outcome.blamed)) if line)
    if outcome.gave_up:
        return (
            f"Gave up looking for values of {knobs} that satisfy {rules}. If there are any, "
            f"compute one knob from the others: b=lambda c: kv.Int(c.a, 64).{quoted}"
        )
    advice = "Loosen it, or widen the knobs."
    return f"The space is empty: found no values of {knobs} that satisfy {rules}. {advice}{quoted}"


def _fewest_to_blame(space: "Space", outcome: Outcome, dice: Dice) -> Outcome:
    """Leaves out each constraint without which the others still cannot be met."""
    suspects = [rule for rule in space.rules if rule in outcome.blamed]
    for suspect in [] if outcome.gave_up or len(outcome.blamed) < 2 else suspects:
        rules = [rule for rule in suspects if rule is not suspect and rule in outcome.blamed]
        without = _solve(space, goals_of(space.knobs, rules), dice)
        if without.values is None and without.blamed and not without.gave_up:
            outcome = without
    return outcome
