"""Everything that a rewritten kernel calls. Each piece means what the same syntax means to Triton's compiler."""

import ast
import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.extra import libdevice as portable_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITCallable

from kernvet.backends import meter
from kernvet.backends.triton import loops, promises, recipes, reductions
from kernvet.backends.triton.device import device
from kernvet.backends.triton.loops import watched
from kernvet.backends.triton.operators import binary, boolean, charged, unary
from kernvet.backends.triton.promises import device_assert
from kernvet.backends.triton.values import Handle, Tensor, as_tensor, integer, kind_of, plain, truth, typed, wrap

BINARY = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not", ast.Invert: "invert"}
Function = Callable[..., Any]
__all__ = [
    "assigned", "attribute", "binary", "boolean", "callee", "choose", "device_assert", "plain", "subscript", "truth",
    "unary", "unpacked", "watched",
]  # fmt: skip

_WHOLE_AXIS = slice(None)


# What a call inside a kernel really calls.


def callee(function: Any) -> Function:
    if type(function) is FunctionType:
        return _resolved(function)
    if type(function) is MethodType:
        return functools.partial(_resolved(function.__func__), function.__self__)
    # Hashing a constexpr function would analyse its source, and a partial holds on to its tensors.
    return _host(function) if isinstance(function, (JITCallable, functools.partial)) else _resolved(function)


@functools.cache
def _resolved(function: Any) -> Function:
    if getattr(function, "__module__", None) == portable_libdevice.__name__:
        function = getattr(cuda_libdevice, function.__name__)
    if function in _REPLACED:
        return _REPLACED[function]
    if getattr(function, "__triton_aggregate__", False) or function is core.dot_scaled:
        return _with_wrapped_constants(_builtin(function))
    if isinstance(function, FunctionType) and "_semantic" in inspect.signature(function).parameters:
        return _builtin(function)
    return _host(function)


def _host(function: Function) -> Function:
    return lambda *args, **kwargs: plain(function(*args, **kwargs))


def _builtin(function: Function) -> Function:
    is_tritons = isinstance(function, FunctionType) and function.__module__.startswith("triton.language.")
    call = recipes.call if is_tritons else recipes.checked
    return lambda *args, **kwargs: charged(call(function, args, kwargs))


def _counted(function: Function) -> Function:
    return lambda *args, **kwargs: charged(function(*args, **kwargs))


def _with_wrapped_constants(function: Function) -> Function:
    def wrap(value: Any) -> Any:
        return tl.constexpr(value) if isinstance(value, (int, float, str, tl.dtype)) else value

    return lambda *args, **kwargs: function(*map(wrap, args), **{name: wrap(x) for name, x in kwargs.items()})


def _extreme(of_constants: Function, of_tensors: Function) -> Function:
    """Python's min or max."""
    pairwise = _builtin(of_tensors)

    def extreme(*operands: Any, **options: Any) -> Any:
        if not any(isinstance(operand, tl.tensor) for operand in operands):
            return of_constants(*operands)
        return functools.reduce(functools.partial(pairwise, **options), operands)

    return extreme


def _static_assert(condition: Any, msg: str = "") -> None:
    if isinstance(condition, tl.tensor) or not condition:
        raise AssertionError(msg)


def _isinstance(value: Any, kinds: Any) -> bool:
    """Constants and tuples are held unwrapped, but a kernel may ask for Triton's wrappers."""
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    return isinstance(value, tuple(tuple if kind is tl.tuple else kind for kind in kinds))


def _ignored(*_: Any, **__: Any) -> None:
    """Printing changes no result, and launches never overlap here."""


_REPLACED: dict[Any, Function] = {
    **dict.fromkeys([range, tl.range], loops.device_range),
    **dict.fromkeys([print, tl.device_print, tl.static_print], _ignored),
    **dict.fromkeys([tl.extra.cuda.gdc_wait, tl.extra.cuda.gdc_launch_dependents], _ignored),
    **dict.fromkeys([core.reduce, tl.tensor.reduce], _counted(reductions.reduce)),
    **dict.fromkeys([core.associative_scan, tl.tensor.associative_scan], _counted(reductions.associative_scan)),
    core._reduce_with_indices: _counted(reductions.reduce_with_indices),
    core.map_elementwise: _counted(reductions.map_elementwise),
    tl.multiple_of: promises.multiple_of,
    tl.max_contiguous: promises.max_contiguous,
    tl.max_constancy: promises.max_constancy,
    tl.assume: promises.assume,
    tl.device_assert: promises.device_assert,
    tl.static_range: loops.static_range,
    tl.static_assert: _static_assert,
    tl.tuple: lambda values, type=None: tuple(values),
    min: _extreme(min, tl.minimum),
    max: _extreme(max, tl.maximum),
    isinstance: _isinstance,
}


# Assignments, choices, attributes and subscripts.


def assigned(value: Any) -> Any:
    """An assignment makes a tensor of a number, which then takes part in type promotion."""
    if isinstance(value, Tensor):
        return value
    if type(value) is tuple:  # its integers may be a shape, and those must stay constants
        return tuple(item if isinstance(item, int) else assigned(item) for item in value)
    return as_tensor(value)


def unpacked(values: Any) -> tuple[Any, ...]:
    return tuple(assigned(plain(value)) for value in values)


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    chosen = then() if truth(condition) else otherwise()
    return as_tensor(chosen) if isinstance(condition, tl.tensor) else chosen


def attribute(owner: Any, name: str) -> Any:
    if type(owner) is ModuleType and name != "value":
        return plain(getattr(owner, name))
    if name == "T" and isinstance(owner, tl.tensor):
        return charged(recipes.call(core.permute, (owner, (1, 0)), {}))
    if name == "value" and not isinstance(owner, tl.core.base_value) and not hasattr(owner, name):
        return owner  # a constant, which we hold unwrapped
    if isinstance(owner, (int, float)) and not hasattr(owner, name):
        owner = as_tensor(owner)  # an argument that is constant only because it equals 1
    found = getattr(owner, name)
    if isinstance(found, InterpretedFunction) and isinstance(owner, tl.core.base_value):
        return functools.partial(found, owner)
    return plain(found)


def subscript(owner: Any, key: Any, axes: tuple[bool | None, ...] | None) -> Any:
    """`axes` is the key as `_widened` takes it, if the source shows that."""
    if not isinstance(owner, tl.tensor):
        return plain(owner[integer(key) if isinstance(key, tl.tensor) else key])
    owner, keys = owner if isinstance(owner, Tensor) else typed(owner), key if type(key) is tuple else (key,)
    kind: Any = type(owner)
    if found := _widened(kind, axes or tuple(k if k is None else k == _WHOLE_AXIS for k in keys)):
        device.ticks += meter.QUICK_OP
        (kind, index), held = found, owner.handle
        return wrap(kind, Handle(held.lanes[index], held.dtype, kind.block))
    return charged(recipes.call(Tensor.__getitem__, (owner, list(keys)), {}))


@functools.cache
def _widened(kind: Any, axes: tuple[bool | None, ...]) -> tuple[type[Tensor], tuple[Any, ...]] | None:
    """The class and the index of a block with new axes, where `axes` has None; if the others are all of its own."""
    if False in axes or not kind.block or len(axes) - axes.count(None) != len(kind.block):
        return None
    sizes = iter(kind.block)
    shape = tuple(next(sizes) if axis else 1 for axis in axes)
    return kind_of(kind.dtype, shape), (_WHOLE_AXIS, *(axis and _WHOLE_AXIS for axis in axes))
