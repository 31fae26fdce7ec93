"""Frozen data to JSON and back. What comes back is held to its annotations, since a worker may send anything."""

import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

Data = TypeVar("Data")
CAN_SEAL = hasattr(os, "memfd_create")  # a Python built for an old C library, as conda's is, lacks it
NOT_FINITE = ("nan", "inf", "-inf")  # as a record spells them


class Garbled(Exception):
    """What arrived is not what its type says."""


class Blob:
    """An anonymous file of raw bytes, closed when the last reference to it goes. It travels beside the JSON."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None and CAN_SEAL:
            descriptor = os.memfd_create("kernvet", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        elif descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self.descriptor = descriptor

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def sealed(self) -> "Blob":
        """So that one reader cannot change what the next will read."""
        if CAN_SEAL:
            fcntl.fcntl(
                self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK
            )
        return self

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "descriptor"):
            close(self.descriptor)


Decoder = Callable[[Any, Sequence[Blob]], Any]


def encode(value: object) -> tuple[str, list[Blob]]:
    """In the JSON, a blob is its place in the list."""
    blobs: list[Blob] = []

    def plain(part: Any) -> object:
        if (defaults := _defaults(part.__class__)) is not None:  # most fields have theirs, and are left out
            return {name: held for name, default in defaults if not _is_default(held := getattr(part, name), default)}
        if isinstance(part, Blob):
            blobs.extend([] if part in blobs else [part])
            return blobs.index(part)
        return sorted(part) if isinstance(part, frozenset) else dict(part)

    return json.dumps(value, default=plain, check_circular=False), blobs


def restored(kind: type[Data], value: object, blobs: Sequence[Blob] = ()) -> Data:
    """From parsed JSON. Fields that a class does not have are left out. Raises Garbled."""
    try:
        return decoder(kind)(value, blobs)  # type: ignore[arg-type]
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise Garbled(f"{error}") from error


@cache
def _defaults(kind: type) -> tuple[tuple[str, object], ...] | None:
    if not is_dataclass(kind):
        return None
    made = {f.name: f.default_factory() for f in fields(kind) if f.default_factory not in (MISSING, Blob)}  # type: ignore[misc]
    return tuple((field.name, made.get(field.name, field.default)) for field in fields(kind))


def _is_default(held: object, default: object) -> bool:
    return held is default or (default is not MISSING and (held == default or (default == () and held == [])))


@cache
def decoder(hint: Any) -> Decoder:
    """Made once for each annotation. It raises TypeError, ValueError or LookupError."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (UnionType, Union):
        return _either([decoder(part) for part in parts if part is not NoneType], optional=NoneType in parts)
    if origin in (dict, Mapping):
        entry = decoder(parts[1])
        return lambda value, blobs: {key: entry(item, blobs) for key, item in _exactly(dict, value).items()}
    if origin is tuple and parts[-1] is not Ellipsis:
        each = [decoder(part) for part in parts]
        return lambda value, blobs: tuple(one(item, blobs) for one, item in zip(each, _items(value), strict=True))
    if origin in (tuple, Sequence, list, frozenset):
        one, gather = decoder(parts[0]), tuple if origin is Sequence else origin
        return lambda value, blobs: gather([one(item, blobs) for item in _items(value)])
    return _record(hint) if is_dataclass(hint) else _scalar(hint)


def _scalar(hint: Any) -> Decoder:
    if hint is Any:
        return lambda value, blobs: value
    if hint is Blob:
        return lambda value, blobs: blobs[_exactly(int, value)]
    if hint is float:
        return lambda value, blobs: value if type(value) is float else _number(value)
    if hint in (bool, int, str, NoneType):
        return lambda value, blobs: value if type(value) is hint else _exactly(hint, value)
    if issubclass(hint, Enum):
        return lambda value, blobs: hint(value)
    raise NotImplementedError(f"{hint} cannot cross between processes")


def _record(kind: Any) -> Decoder:
    hints = get_type_hints(kind)
    each = {field.name: decoder(hints[field.name]) for field in fields(kind)}
    plain = {name: hints[name] for name in each if hints[name] in (bool, int, float, str)}

    def decode(value: Any, blobs: Sequence[Blob]) -> Any:
        found = {}
        for name, item in _exactly(dict, value).items():
            if type(item) is plain.get(name):
                found[name] = item
            elif name in each:
                found[name] = each[name](item, blobs)
        return kind(**found)

    return decode


def _either(choices: list[Decoder], optional: bool) -> Decoder:
    def decode(value: Any, blobs: Sequence[Blob]) -> Any:
        if value is None and optional:
            return None
        for choice in choices[:-1]:
            try:
                return choice(value, blobs)
            except (TypeError, ValueError, LookupError):
                continue
        return choices[-1](value, blobs)

    return decode


def _number(value: Any) -> float:
    return float(value if value in NOT_FINITE else _exactly(int, value))


def _items(value: Any) -> Any:
    return value if type(value) is tuple else _exactly(list, value)


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r:.40} is no {kind.__name__}")
    return value
