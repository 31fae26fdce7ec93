"""Tells that no name of some namespaces was rebound, and no function got other code, from one word of each.

To look at the objects themselves would write to their reference counts, on hundreds of pages, at every verb.
"""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import numpy

WORD = ctypes.sizeof(ctypes.c_size_t)


def _word_that_moves(thing: Any, change: Callable[[], None]) -> int | None:
    """The one word of an object that a change alters, after its reference count. None if there is no such."""
    words = (ctypes.c_size_t * (type(thing).__basicsize__ // WORD)).from_address(id(thing))
    before = words[:]
    change()
    moved = [at for at in range(1, len(words)) if words[at] != before[at]]
    return moved[0] if len(moved) == 1 else None


def _offsets() -> tuple[int, int] | None:
    """Of a dict's version, which Python 3.14 no longer keeps, and of a function's code."""
    if sys.implementation.name != "cpython":
        return None
    names, function, other = {"name": 0}, lambda: 0, lambda: 1
    version = _word_that_moves(names, lambda: names.update(name=1))
    function.__code__ = function.__code__  # the first assignment also resets the function's own version
    code = _word_that_moves(function, lambda: setattr(function, "__code__", other.__code__))
    return (version, code) if version and code else None


OFFSETS = _offsets()


class Tripwire:
    """`holders` are modules and classes."""

    def __init__(self, holders: Iterable[Any], functions: Iterable[FunctionType]) -> None:
        # Held, so that they stay where they are.
        self._watched: list[list[Any]] = [[_namespace(holder) for holder in holders], list(functions)]
        pairs = zip(self._watched, OFFSETS or (), strict=False)
        places = [id(thing) // WORD + offset for things, offset in pairs for thing in things]
        self._memory: Any = None  # most of it is not mapped, so only `places` may be read
        if places:
            first = min(places)
            span: Any = (ctypes.c_size_t * (max(places) + 1 - first)).from_address(first * WORD)
            self._memory, self._places = numpy.frombuffer(span, numpy.uintp), numpy.array(sorted(places)) - first
        self.set()

    def set(self) -> None:
        self._words = self._read()

    def trip(self) -> None:
        self._words = None

    def untouched(self) -> bool:
        """False if it cannot tell."""
        return self._words is not None and self._read() == self._words

    def _read(self) -> bytes | None:
        return None if self._memory is None else self._memory.take(self._places).tobytes()


def _namespace(holder: Any) -> dict[str, Any]:
    """A class shows only a proxy of its own."""
    names = vars(holder)
    return names if isinstance(names, dict) else gc.get_referents(names)[0]
