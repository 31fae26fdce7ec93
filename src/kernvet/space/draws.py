"""The configs that a space holds: drawn, changed, or read from JSON."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import Config, key_of, phrase
from kernvet.space.knobs import Dice, Knob
from kernvet.space.rules import (
    Domain,
    Effort,
    Goal,
    Guards,
    Options,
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

# A step takes a few microseconds, so a space that cannot be satisfied says so within a second or two.
NEAR = (Effort(likely, 5_000),)
FAR = (Effort(extreme, 20_000), Effort(every, 150_000))


# A knob's value is a hash of (seed, index, knob name), and gives way only to a rule that reads it.


def goals_of(knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule]) -> list[Goal]:
    """The constraints as they were written, then the dependent knobs by name: the order of knobs decides nothing."""
    return [*rules, *sorted(name for name, knob in knobs.items() if isinstance(knob, Rule))]


def draw(space: Domain, dice: Dice) -> Config:
    outcome = apart(goals_of(space.knobs, space.rules), lambda goals: _solve(space, goals, dice))
    if outcome.values is None:
        raise BadInput(_unsatisfiable(space, outcome, dice))
    return filled(space, outcome.values, dice)


def _solve(space: Domain, goals: Sequence[Goal], dice: Dice) -> Outcome:
    def search(efforts: Sequence[Effort], held: Mapping[str, Any]) -> Outcome:
        def options(values: Values, name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
            if name in held:
                return [knob.nearest(held[name])]
            return distinct(knob, values(knob, dice / name, others))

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


def filled(space: Domain, values: Mapping[str, Any], dice: Dice) -> Config:
    """`values`, with a draw for each knob that no rule needed."""
    free = {
        name: knob.draw(dice / name)
        for name, knob in space.knobs.items()
        if name not in values and isinstance(knob, Knob)
    }
    return Config({name: values[name] if name in values else free[name] for name in space.knobs})


def _unsatisfiable(space: Domain, outcome: Outcome, dice: Dice) -> str:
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


def _fewest_to_blame(space: Domain, outcome: Outcome, dice: Dice) -> Outcome:
    """Leaves out each constraint without which the others still cannot be met."""
    suspects = [rule for rule in space.rules if rule in outcome.blamed]
    for suspect in [] if outcome.gave_up or len(outcome.blamed) < 2 else suspects:
        rules = [rule for rule in suspects if rule is not suspect and rule in outcome.blamed]
        without = _solve(space, goals_of(space.knobs, rules), dice)
        if without.values is None and without.blamed and not without.gave_up:
            outcome = without
    return outcome


# Questions about one config, and changes to it: what shrinking and blame are built on.


def knob_at(space: Domain, config: Mapping[str, Any], name: str) -> Knob:
    """Knob `name` as it is in a valid `config`. A value computed from other knobs is a `Derived`: a choice of one."""
    knob = resolve(space.knobs[name], View(space.knobs, config, set()))
    assert knob is not None, f"{name} has no value in {config}"
    return knob


def is_valid(space: Domain, config: Mapping[str, Any]) -> bool:
    """Whether every value is one of its knob's, and every `where` and `narrow` holds."""
    return config.keys() == space.knobs.keys() and changed(space, config, config) is not None


def changed(space: Domain, config: Mapping[str, Any], changes: Mapping[str, Any]) -> Config | None:
    """`config` with `changes`; None if that is not valid. A dependent knob moves to its nearest value if it must."""

    def options(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
        if name in changes:
            return [knob.named(changes[name])] if changes[name] in knob else []
        return [knob.nearest(config[name])]

    values = dict(config) | dict(changes)
    for name, knob in space.knobs.items():
        if isinstance(knob, Knob) and values[name] not in knob:
            return None
    dependent = [name for name, knob in space.knobs.items() if isinstance(knob, Rule)]
    found = search_of(space, options).run([*space.rules, *dependent]).values
    return None if found is None else Config({name: found.get(name, values[name]) for name in space.knobs})


def search_of(space: Domain, options: Options) -> Search:
    """With no limit on its steps: for `options` that offer each knob one value at most."""
    return Search(space.knobs, options, sys.maxsize, Guards(space.knobs, space.rules))


# For records and replay commands: `read(space, spell(config)) == config`.


def read(space: Domain, spelled: Any) -> Config:
    """The config that `spelled` spells. Raises BadInput if the space does not hold it."""
    if not isinstance(spelled, Mapping):
        raise BadInput(f"A config is a JSON object with a value for each knob, not {spelled!r}.")
    if unknown := [name for name in spelled if name not in space.knobs]:
        raise BadInput(f"The space has no knob {unknown[0]!r}. Its knobs are: {', '.join(space.knobs)}.")
    if lacking := [name for name in space.knobs if name not in spelled]:
        raise BadInput(f"The config gives no value for {', '.join(lacking)}.")

    def options(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
        try:
            if (value := knob.named(spelled[name])) in knob:
                return [value]
        except KeyError:
            pass
        raise BadInput(f"{name} cannot be {key_of(spelled[name])}: it is {knob!r}.")

    outcome = search_of(space, options).run([*space.rules, *space.knobs])
    if outcome.values is None:
        raise BadInput(f"The {next(iter(outcome.blamed), 'space')} refuses {phrase(spelled)}.")
    return Config({name: outcome.values[name] for name in space.knobs})
