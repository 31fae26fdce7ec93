"""The user's functions of a config: constraints and dependent knobs.

They are run on partial configs. Reading a knob that has no value yet raises `Unset`, which tells a search what to
choose next; the knobs that were read tell it what to blame.
"""

import linecache
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from kernvet.core.result import BadInput
from kernvet.space.config import phrase
from kernvet.space.knobs import Choice, Derived, Empty, Knob

_attribute = object.__getattribute__


class Unset(BaseException):  # not an Exception, so that a user's `except Exception` lets it through
    def __init__(self, name: str) -> None:
        self.name = name


class Failed(BadInput):
    """A user's function raised, having read the values `given`."""

    given: dict[str, Any]


class View(Mapping[str, Any]):
    """A partial config that notes what is read from it."""

    __slots__ = ("_state",)

    def __init__(self, names: Collection[str], values: Mapping[str, Any], read: set[str]) -> None:
        self._state = names, values, read

    def __getitem__(self, name: str) -> Any:
        names, values, read = _attribute(self, "_state")
        if name not in names:
            raise KeyError(name)
        if name not in values:
            raise Unset(name)
        read.add(name)
        return values[name]

    def __getattribute__(self, name: str) -> Any:  # a search spends its time here, and `__getattr__` is far slower
        names, values, read = _attribute(self, "_state")
        if name not in names:
            return _attribute(self, name)
        if name not in values:
            raise Unset(name)
        read.add(name)
        return values[name]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"there is no knob {name!r}. The knobs are: {', '.join(self._state[0])}")

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._state[0]))  # so that the order of the knobs decides no draw

    def __len__(self) -> int:
        return len(self._state[0])

    def _of(self, names: Collection[str]) -> "View":  # underscored like all else here: other names are knobs'
        return View(names, *self._state[1:])


@dataclass(frozen=True, eq=False)
class Rule:
    """A function of a config. `kind` is "where", "narrow", or for a dependent knob "knob NAME"."""

    kind: str
    function: Callable[[Any], Any]
    place: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.place}"

    def source(self) -> str:
        """Its first line, if the file can be read."""
        file, _, line = self.place.rpartition(":")
        return linecache.getline(file, int(line)).strip() if line.isdigit() else ""

    def __call__(self, view: View) -> Any:
        try:
            return self.function(view)
        except Empty:
            raise
        except Exception as error:
            _, values, read = view._state
            given = {name: values[name] for name in sorted(read)}
            cause = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
            failure = Failed(f"{self} failed{f' with {phrase(given)}' if given else ''}: {cause}")
            failure.given = given
            raise failure from error


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def is_dependent(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def as_knob(name: str, value: Any) -> Knob | Rule:
    """A keyword of `Space`: a knob, a function that returns one, or a fixed value."""
    if isinstance(value, Knob | Rule):
        return value
    if is_dependent(value):
        return Rule(f"knob {name}", value, place_of(value))
    if isinstance(value, list | dict | set | range):
        raise BadInput(f"{name}={value!r} is not a knob. Write {name}=kv.Choice({value!r}).")
    return Choice([value])


def resolve(knob: Knob | Rule, view: View) -> Knob | None:
    """The knob as it is beside the values in `view`; None if it has no value there."""
    if isinstance(knob, Knob):
        return knob
    try:
        found = knob(view)
    except Empty:
        return None
    return found if isinstance(found, Knob) else Derived([found])
