"""Questions about one config, and changes to it: what shrinking and blame are built on.

- `is_valid(space, config)`: could the space draw it?
- `knob_at(space, config, name)`: the knob, with a dependent one worked out. See `knobs` for what it can tell.
- `changed(space, config, changes)`: the config with those values and its dependent knobs repaired, or None.
"""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kernvet.space.config import Config
from kernvet.space.knobs import Knob
from kernvet.space.rules import Rule, View, resolve
from kernvet.space.search import Guards, Options, Search

if TYPE_CHECKING:
    from kernvet.space.space import Space


def knob_at(space: "Space", config: Mapping[str, Any], name: str) -> Knob:
    """Knob `name` as it is in a valid `config`. A value computed from other knobs is a `Derived`: a choice of one."""
    knob = resolve(space.knobs[name], View(space.knobs, config, set()))
    assert knob is not None, f"{name} has no value in {config}"
    return knob


def is_valid(space: "Space", config: Mapping[str, Any]) -> bool:
    """Whether every value is one of its knob's, and every `where` and `narrow` holds."""
    return config.keys() == space.knobs.keys() and changed(space, config, config) is not None


def changed(space: "Space", config: Mapping[str, Any], changes: Mapping[str, Any]) -> Config | None:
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


def search_of(space: "Space", options: Options) -> Search:
    """With no limit on its steps: for `options` that offer each knob one value at most."""
    return Search(space.knobs, options, sys.maxsize, Guards(space.knobs, space.rules))
