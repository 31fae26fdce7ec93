"""What a call inside a kernel really calls."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import triton.language as tl
from triton.language import core
from triton.language.extra import libdevice as portable_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.jit import JITCallable

from kernvet.runtime.interpreter import loops, reductions
from kernvet.runtime.interpreter.operators import charged
from kernvet.runtime.interpreter.semantics import semantic
from kernvet.runtime.interpreter.values import plain

Function = Callable[..., Any]


def callee(function: Any) -> Function:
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
    return lambda *args, **kwargs: plain(charged(function(*args, **kwargs, _semantic=semantic)))


def _counted(function: Function) -> Function:
    return lambda *args, **kwargs: charged(function(*args, **kwargs))


def _with_wrapped_constants(function: Function) -> Function:
    def wrap(value: Any) -> Any:
        return tl.constexpr(value) if isinstance(value, (int, float, str, tl.dtype)) else value

    return lambda *args, **kwargs: function(*map(wrap, args), **{name: wrap(x) for name, x in kwargs.items()})


def _extreme(of_constants: Function, of_tensors: Function) -> Function:
    """Python's min or max."""

    def extreme(*operands: Any, **options: Any) -> Any:
        if not any(isinstance(operand, tl.tensor) for operand in operands):
            return of_constants(*operands)
        return functools.reduce(functools.partial(_builtin(of_tensors), **options), operands)

    return extreme


def _static_assert(condition: Any, msg: str = "") -> None:
    if isinstance(condition, tl.tensor) or not condition:
        raise AssertionError(msg)


def _isinstance(value: Any, kinds: Any) -> bool:
    """Constants and tuples are held unwrapped, but a kernel may ask for Triton's wrappers."""
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    return isinstance(value, tuple(tuple if kind is tl.tuple else kind for kind in kinds))


def _hint(input: Any, values: Any) -> Any:
    return input


def _ignored(*_: Any, **__: Any) -> None:
    """Printing changes no result, a GPU skips assertions unless it is debugging, and launches never overlap here."""


_REPLACED: dict[Any, Function] = {
    **dict.fromkeys([range, tl.range], loops.device_range),
    **dict.fromkeys([tl.multiple_of, tl.max_contiguous, tl.max_constancy], _hint),
    **dict.fromkeys([print, tl.device_print, tl.static_print, tl.device_assert, tl.assume], _ignored),
    **dict.fromkeys([tl.extra.cuda.gdc_wait, tl.extra.cuda.gdc_launch_dependents], _ignored),
    **dict.fromkeys([core.reduce, tl.tensor.reduce], _counted(reductions.reduce)),
    **dict.fromkeys([core.associative_scan, tl.tensor.associative_scan], _counted(reductions.associative_scan)),
    core._reduce_with_indices: _counted(reductions.reduce_with_indices),
    core.map_elementwise: _counted(reductions.map_elementwise),
    tl.static_range: loops.static_range,
    tl.static_assert: _static_assert,
    tl.tuple: lambda values, type=None: tuple(values),
    min: _extreme(min, tl.minimum),
    max: _extreme(max, tl.maximum),
    isinstance: _isinstance,
}
