"""Configs as JSON, for records and replay commands: `read(space, spell(config)) == config`."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kernvet.core.result import BadInput
from kernvet.space.config import Config, key_of, name_of, phrase
from kernvet.space.edits import search_of
from kernvet.space.knobs import Knob

if TYPE_CHECKING:
    from kernvet.space.space import Space

DIGEST_DIGITS = 8  # a thousand top-ups collide once in ten thousand plans


def spell(config: Mapping[str, Any]) -> dict[str, Any]:
    """Bools, numbers, strings and None as they are; tuples as lists; dtypes and everything else by name."""
    return {name: name_of(value) for name, value in config.items()}


def digest(config: Mapping[str, Any]) -> str:
    """A short hash of a config. It starts with a letter, so that it is never taken for a draw's index."""
    return "t" + hashlib.sha256(key_of(config).encode()).hexdigest()[:DIGEST_DIGITS]


def read(space: "Space", spelled: Any) -> Config:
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
