"""A config, which is one value for each knob, and how its values are spelled in records and commands."""

import dataclasses
import enum
import functools
import hashlib
import json
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from kernvet.core.result import BadInput

DIGEST_DIGITS = 8  # a thousand top-ups collide once in ten thousand plans


class Config(Mapping[str, Any]):
    """A read-only, hashable mapping from knob to value. `c.d` is `c["d"]`."""

    __slots__ = ("_values",)
    _values: dict[str, Any]

    def __init__(self, values: Mapping[str, Any]) -> None:
        object.__setattr__(self, "_values", dict(values))

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(f"there is no knob {name!r}. The knobs are: {', '.join(self._values)}")
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("a config is read-only")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Config):
            return key_of(self._values) == key_of(other._values)
        return super().__eq__(other)

    def __hash__(self) -> int:
        return hash(key_of(self._values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (self._values,)

    def __repr__(self) -> str:
        return f"Config({phrase(self)})"


# The name of a knob's value: JSON that is the same in every process. Draws, ids and replays rest on it.


def name_of(value: Any) -> Any:
    """`value` as JSON data: a dtype, an enum member or a function by name, a tuple as a list."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, tuple | list):
        return [name_of(part) for part in value]
    if isinstance(value, set | frozenset):
        return [name_of(part) for part in sorted(value, key=key_of)]
    if isinstance(value, Mapping):
        return {text_of(key): name_of(part) for key, part in value.items()}
    return _name_of_object(value)


def _name_of_object(value: Any) -> Any:
    kind = type(value)
    if kind.__module__ == "torch" and kind.__name__ in ("dtype", "layout", "memory_format"):
        return str(value).removeprefix("torch.")
    if isinstance(value, functools.partial):
        named = [f"{key}={text_of(part)}" for key, part in value.keywords.items()]
        return f"{text_of(value.func)}({', '.join([*map(text_of, value.args), *named])})"
    if isinstance(getattr(value, "__name__", None), str):
        return value.__name__
    if dataclasses.is_dataclass(value):
        fields = (f"{field.name}={text_of(getattr(value, field.name))}" for field in dataclasses.fields(value))
        return f"{kind.__name__}({', '.join(fields)})"
    if " at 0x" in repr(value):
        raise BadInput(f"{value!r} has no name that lasts beyond this process. Give it a __repr__, or choose a string.")
    return repr(value)


def key_of(value: Any) -> str:
    """Tells values apart as their names do: True, 1 and 1.0 are three values."""
    if type(value) is int:
        return str(value)
    return json.dumps(name_of(value), sort_keys=True, separators=(",", ":"))


def text_of(value: Any) -> str:
    """`value` for a person to read."""
    name = name_of(value)
    return name if isinstance(name, str) else str(name)


def phrase(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{knob}={text_of(value)}" for knob, value in values.items())


# Configs as JSON, for records and replay commands.


def spell(config: Mapping[str, Any]) -> dict[str, Any]:
    """Bools, numbers, strings and None as they are; tuples as lists; dtypes and everything else by name."""
    return {name: name_of(value) for name, value in config.items()}


def digest(config: Mapping[str, Any]) -> str:
    """A short hash of a config. It starts with a letter, so that it is never taken for a draw's index."""
    return "t" + hashlib.sha256(key_of(config).encode()).hexdigest()[:DIGEST_DIGITS]
