"""The user's functions of a config: constraints and dependent knobs.

They are run on partial configs. Reading a knob that has no value yet raises `Unset`, which tells a search what to
choose next; the knobs that were read tell it what to blame.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernvet.results import BadInput
from kernvet.space.knobs import Choice, Derived, Empty, Knob
from kernvet.space.names import phrase


class Unset(BaseException):  # not an Exception, so that a user's `except Exception` lets it through
    def __init__(self, name: str) -> None:
        self.name = name


class View(Mapping[str, Any]):
    """A partial config that notes what is read from it."""

    __slots__ = ("_names", "_read", "_values")

    def __init__(self, names: Collection[str], values: Mapping[str, Any], read: set[str]) -> None:
        self._names, self._values, self._read = names, values, read

    def __getitem__(self, name: str) -> Any:
        if name in self._values:
            self._read.add(name)
            return self._values[name]
        if name in self._names:
            raise Unset(name)
        raise KeyError(name)

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(f"there is no knob {name!r}. The knobs are: {', '.join(self._names)}")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))  # so that the order of the knobs decides no draw

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True, eq=False)
class Rule:
    """A function of a config. `kind` is "where", "narrow", or for a dependent knob "knob NAME"."""

    kind: str
    function: Callable[[Any], Any]
    place: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.place}"

    def __call__(self, view: View) -> Any:
        try:
            return self.function(view)
        except Empty:
            raise
        except Exception as error:
            given = phrase({name: view._values[name] for name in sorted(view._read)})
            cause = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
            raise BadInput(f"{self} failed{f' with {given}' if given else ''}: {cause}") from error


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
