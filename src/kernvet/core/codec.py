"""Frozen data from its JSON, for what crosses from one process to another."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

Data = TypeVar("Data")

_hints = cache(get_type_hints)


def restored(kind: type[Data], fields: Mapping[str, Any]) -> Data:
    """Fields that the class does not have are left out."""
    hints = _hints(kind)  # type: ignore[arg-type]
    return kind(**{name: _value(hints[name], value) for name, value in fields.items() if name in hints})


def _value(hint: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(hint, UnionType):
        kinds = [kind for kind in get_args(hint) if kind is not NoneType]
        return _value(kinds[0], value) if len(kinds) == 1 else value
    if get_origin(hint) in (tuple, Sequence):
        return tuple(_value(get_args(hint)[0], item) for item in value)
    if is_dataclass(hint):
        return restored(hint, value)  # type: ignore[arg-type]
    if isinstance(value, str) and (hint is float or (isinstance(hint, type) and issubclass(hint, Enum))):
        return hint(value)
    return value
