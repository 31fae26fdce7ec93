"""Knobs that set the kernel's surroundings: an environment variable, or a context manager."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.draws import knob_at
from kernvet.space.knobs import NO_DEFAULT, Choice, Knob
from kernvet.space.rules import Domain

Environment = Mapping[str, str | None]  # None is unset
Enter = Callable[[], AbstractContextManager[Any] | None]


class Env(Choice):
    """An environment variable, which holds in the kernel's process from before its first import. None is unset."""

    def __init__(
        self, name: str, values: Iterable[str | None] | Mapping[str | None, float], *, default: Any = NO_DEFAULT
    ) -> None:
        super().__init__(values, default=default)
        self.variable = name
        for value in self.listed.values():
            require_settable(name, value)

    def __repr__(self) -> str:
        return f"Env({self.variable!r}, {list(self.ordered)!r})"


class Context(Choice):
    """The kernel is built and called inside `enter(value)`, a context manager. A value of None enters nothing."""

    def __init__(
        self, enter: Callable[[Any], Any], values: Iterable[Any] | Mapping[Any, float], *, default: Any = NO_DEFAULT
    ) -> None:
        if not callable(enter):
            raise BadInput(f"Context takes a function that makes a context manager of a value, not {enter!r}.")
        super().__init__(values, default=default)
        self.enter = enter


def require_settable(name: Any, value: Any) -> None:
    if not isinstance(name, str) or not name or "=" in name or "\0" in name:
        raise BadInput(f"{name!r} cannot name an environment variable.")
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise BadInput(f"{name} cannot be {value!r}. An environment variable is a string, or None for unset.")
    if name == "TRITON_INTERPRET":
        raise BadInput("kernvet sets TRITON_INTERPRET itself: use --device cpu for the interpreter.")


def environment_of(space: Domain, config: Mapping[str, Any]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for knob, value in _knobs(space, config):
        if isinstance(knob, Env) and found.setdefault(knob.variable, value) != value:
            raise BadInput(f"Two knobs give {knob.variable} different values. Keep one.")
    return found


def contexts_of(space: Domain, config: Mapping[str, Any]) -> list[Enter]:
    """In the order in which the knobs are written, outermost first."""
    chosen = ((knob, value) for knob, value in _knobs(space, config) if value is not None)
    return [partial(knob.enter, value) for knob, value in chosen if isinstance(knob, Context)]


def _knobs(space: Domain, config: Mapping[str, Any]) -> Iterator[tuple[Knob, Any]]:
    return ((knob_at(space, config, name), config[name]) for name in space.knobs)
