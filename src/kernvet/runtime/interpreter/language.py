"""Everything that a rewritten kernel calls. Each piece means what the same syntax means to Triton's compiler."""

import functools
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

from kernvet.runtime.interpreter import costs
from kernvet.runtime.interpreter.calls import callee
from kernvet.runtime.interpreter.device import device
from kernvet.runtime.interpreter.loops import While
from kernvet.runtime.interpreter.operators import binary, boolean, charged, unary
from kernvet.runtime.interpreter.semantics import semantic
from kernvet.runtime.interpreter.values import as_tensor, integer, plain, tensor, truth

__all__ = [
    "While", "assigned", "attribute", "binary", "boolean", "callee", "choose", "plain", "subscript", "truth", "unary",
    "unpacked",
]  # fmt: skip

_WHOLE_AXIS = slice(None)


def assigned(value: Any) -> Any:
    """An assignment makes a tensor of a number, which then takes part in type promotion."""
    if type(value) is tuple:  # its integers may be a shape, and those must stay constants
        return tuple(item if isinstance(item, int) else assigned(item) for item in value)
    return as_tensor(value)


def unpacked(values: Any) -> tuple[Any, ...]:
    return tuple(assigned(plain(value)) for value in values)


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    chosen = then() if truth(condition) else otherwise()
    return as_tensor(chosen) if isinstance(condition, tl.tensor) else chosen


def attribute(owner: Any, name: str) -> Any:
    if name == "T" and isinstance(owner, tl.tensor):
        return charged(semantic.permute(owner, (1, 0)))
    if name == "value" and not isinstance(owner, tl.core.base_value) and not hasattr(owner, name):
        return owner  # a constant, which we hold unwrapped
    if isinstance(owner, (int, float)) and not hasattr(owner, name):
        owner = as_tensor(owner)  # an argument that is constant only because it equals 1
    found = getattr(owner, name)
    if isinstance(found, InterpretedFunction) and isinstance(owner, tl.core.base_value):
        return functools.partial(found, owner)
    return plain(found)


def subscript(owner: Any, key: Any) -> Any:
    if not isinstance(owner, tl.tensor):
        return plain(owner[integer(key) if isinstance(key, tl.tensor) else key])
    keys = key if type(key) is tuple else (key,)
    data = owner.handle.data
    if owner.type.is_block() and all(k is None or k == _WHOLE_AXIS for k in keys) and _axes(keys) == data.ndim:
        device.ticks += costs.QUICK_OP
        return tensor(data[keys], owner.handle.dtype)
    return charged(owner.__getitem__(list(keys), _semantic=semantic))


def _axes(keys: tuple[Any, ...]) -> int:
    return len(keys) - keys.count(None)
