"""Triton's type checker is asked once for each form of a call. What it told the builder is then simply repeated."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import getitem, itemgetter
from typing import Any

import triton.language as tl

from kernvet.backends.triton.builder import Semantic, semantic
from kernvet.backends.triton.device import device
from kernvet.backends.triton.tiles import TileHandle
from kernvet.backends.triton.values import Handle, Tensor, typed, wrap

MAX_RECIPES = 20_000  # each constant of an unrolled loop makes its own; about 30 MB
_CONSTANTS = frozenset({int, bool, str, type(None), tl.PropagateNan})
_HANDLES = (Handle, TileHandle)
_DESCRIPTOR = tl.core.tensor_descriptor_base
# The instructions whose result is a constant if their operands are.
_FOLDED = ("get_", "spread", "create_make_range", "create_splat", "create_fp_", "create_si_to_fp", "create_int_cast")

Function = Callable[..., Any]


class _Opaque(Exception):
    """An argument whose part in the call we cannot tell from its type."""


@dataclass(slots=True)
class Recipe:
    """The arguments' handles fill the first slots. Each step fills another from earlier ones."""

    slots: list[Any]
    steps: list[tuple[Function, Function, int]]
    ticks: int  # of the steps that were folded into constants

    def follow(self, handles: list[Any]) -> Any:
        slots = handles + self.slots
        device.ticks += self.ticks
        for instruction, operands, slot in self.steps:
            slots[slot] = instruction(*operands(slots))
        return slots[-1]


_recipes: dict[tuple[Any, ...], Recipe | None] = {}
_settings: list[Any] = []


def under(*settings: Any) -> None:
    """Told at each launch of all that the type checker reads besides its arguments."""
    if _settings != list(settings):
        _settings[:] = settings
        _recipes.clear()


def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """One of Triton's own builtins, which have no effect but through the builder."""
    handles: list[Any] = []
    try:
        key = (function, *_form((*args, *kwargs.values()) if kwargs else args, handles), *kwargs)
    except _Opaque:
        return checked(function, args, kwargs)
    if recipe := _recipes.get(key):
        return recipe.follow(handles)
    if key in _recipes:
        return checked(function, args, kwargs)
    if len(_recipes) >= MAX_RECIPES:
        _recipes.clear()
    result, _recipes[key] = _Recorder().record(function, args, kwargs)
    return result


def checked(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return typed(function(*args, **kwargs, _semantic=semantic))


def _form(values: Iterable[Any], handles: list[Any]) -> list[Any]:
    """All that the type checker can see of `values`. Their handles are collected on the way."""
    form: list[Any] = []
    for value in values:
        kind = type(value)
        if isinstance(value, Tensor):
            handles.append(value.handle)
            form.append(kind)
        elif kind in _CONSTANTS:
            form.append((kind, value))
        elif kind is float:
            form.append((kind, value.hex()))  # which tells the zeros apart
        elif isinstance(value, tl.dtype):
            form.append((kind, value.name))
        elif kind is slice:
            form.append((kind, *_form((value.start, value.stop, value.step), handles)))
        elif kind is tuple or kind is list:
            form.append((kind, *_form(value, handles)))
        elif isinstance(value, _DESCRIPTOR):
            handles.append(value.handle)
            form.append((kind, value.block_type.name))
        else:
            raise _Opaque
    return form


class _Recorder:
    """Stands in for the builder during one call."""

    def __init__(self) -> None:
        self._slots: list[Any] = []
        self._places: dict[int, int] = {}  # of the handles, by id
        self._varying: set[int] = set()  # the slots that differ from call to call
        self._steps: list[tuple[Function, Function, int]] = []
        self._ticks = 0
        self._is_whole = True

    def record(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Recipe | None]:
        args, kwargs = self._argument(args), {name: self._argument(value) for name, value in kwargs.items()}
        given = len(self._slots)
        result = typed(function(*args, **kwargs, _semantic=Semantic(self)))
        self._result(result)
        constants = [None if slot in self._varying else value for slot, value in enumerate(self._slots)]
        return result, Recipe(constants[given:], self._steps, self._ticks) if self._is_whole else None

    def __getattr__(self, name: str) -> Any:
        found = getattr(semantic.builder, name)
        return (lambda *args, **kwargs: self._instruction(name, found, args, kwargs)) if callable(found) else found

    def _argument(self, value: Any) -> Any:
        """With a handle of its own, so that a tensor that is passed twice fills two slots."""
        if type(value) in (tuple, list):
            return type(value)(map(self._argument, value))
        if isinstance(value, (Tensor, _DESCRIPTOR)):
            value = copy.copy(value)
            value.handle = copy.copy(value.handle)
            self._is_whole &= isinstance(value.handle, _HANDLES)
            self._varying.add(self._keep(value.handle))
        return value

    def _instruction(self, name: str, method: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._is_whole &= not kwargs
        operands, before = [self._operand(arg) for arg in args], device.ticks
        result = method(*args, **kwargs)
        if name.startswith(_FOLDED) and self._varying.isdisjoint(operands):
            self._ticks += device.ticks - before
            self._keep(result)
            return result
        slot = self._step(method, operands, result)
        for position, item in enumerate(result if type(result) is tuple else ()):
            self._step(getitem, [slot, self._keep(position)], item)
        return result

    def _operand(self, value: Any) -> int:
        if id(value) in self._places:
            return self._places[id(value)]
        if type(value) in (tuple, list) and any(isinstance(item, _HANDLES) for item in value):
            return self._step(_together, [self._operand(item) for item in value], None)
        self._is_whole &= not isinstance(value, _HANDLES)
        return self._keep(value)

    def _result(self, value: Any) -> int:
        if isinstance(value, Tensor):
            self._is_whole &= value.handle is None or isinstance(value.handle, _HANDLES)
            return self._step(wrap, [self._keep(type(value)), self._operand(value.handle)], None)
        if type(value) is tuple:
            return self._step(_together, [self._result(item) for item in value], None)
        self._is_whole &= value is None
        return self._keep(None)

    def _step(self, instruction: Function, operands: list[int], result: Any) -> int:
        slot = self._keep(result)
        self._varying.add(slot)
        few = slice(operands[0], operands[0] + 1) if operands else slice(0)
        self._steps.append((instruction, itemgetter(*operands) if len(operands) > 1 else itemgetter(few), slot))
        return slot

    def _keep(self, value: Any) -> int:
        if isinstance(value, _HANDLES):
            self._places[id(value)] = len(self._slots)
        self._slots.append(value)
        return len(self._slots) - 1


def _together(*items: Any) -> tuple[Any, ...]:
    return items
