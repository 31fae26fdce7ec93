"""Everything that a rewritten kernel calls. Each piece means what the same syntax means to Triton's compiler."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import core
from triton.language.extra import libdevice as portable_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITCallable

from kernvet.backends.triton import formats, loops, memory, meter, reductions
from kernvet.backends.triton.builder import semantic
from kernvet.backends.triton.device import device
from kernvet.backends.triton.loops import While
from kernvet.backends.triton.values import as_tensor, fits_float32, integer, plain, tensor, truth

Tensor = tl.tensor
Ufunc = Callable[[Any, Any], np.ndarray]

BINARY = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not", ast.Invert: "invert"}
Function = Callable[..., Any]
__all__ = [
    "While", "assigned", "attribute", "binary", "boolean", "callee", "choose", "plain", "subscript", "truth", "unary",
    "unpacked",
]  # fmt: skip

_WHOLE_AXIS = slice(None)


# Python's operators inside a kernel. On constants they are Python's own; on tensors, Triton's.


def _quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b  # rounds toward zero, as C does


# Most of a kernel is arithmetic on these types, which numpy promotes and broadcasts exactly as Triton does. Sending
# it straight there is several times faster than going through Triton's type checks.
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BITWISE: dict[str, Ufunc] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_NUMERIC: dict[str, Ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "mod": np.fmod, **_COMPARISONS}
_INTEGER: dict[str, Ufunc] = {**_NUMERIC, **_BITWISE, "floordiv": _quotient}
_DIRECT: dict[tuple[str, str], dict[str, Ufunc]] = {
    ("fp32", "fp32"): {**_NUMERIC, "truediv": np.divide},
    ("int1", "int1"): _BITWISE,
    **{(a, b): _INTEGER for a in ("int32", "int64") for b in ("int32", "int64")},
}
_RESULT_TYPES = {formats.storage(dtype): dtype for dtype in (tl.float32, tl.int1, tl.int32, tl.int64)}


def binary(name: str, left: Any, right: Any) -> Any:
    if type(left) is not Tensor and type(right) is not Tensor:
        return getattr(operator, f"__{name}__")(left, right)
    result = direct(name, left, right)
    return checked(name, left, right) if result is None else result


def checked(name: str, left: Any, right: Any) -> tl.tensor:
    if type(left) is Tensor:
        return charged(getattr(left, f"__{name}__")(right, _semantic=semantic))
    return charged(getattr(right, f"__r{name}__")(left, _semantic=semantic))


def direct(name: str, left: Any, right: Any) -> tl.tensor | None:
    """The result by way of numpy alone, or None where Triton's own rules are needed."""
    a, a_type, a_is_block = _operand(left, right)
    b, b_type, b_is_block = _operand(right, left)
    if a_type is None or b_type is None:
        return None
    if ufunc := _DIRECT.get((a_type.name, b_type.name), {}).get(name):
        data = ufunc(a, b)
        dtype = _RESULT_TYPES[data.dtype]
    elif name == "add" and a_type.is_ptr() and b_type.name in ("int32", "int64"):
        data, dtype = memory.advance(a, b, a_type), a_type
    else:
        return None
    device.ticks += meter.QUICK_OP + data.size * meter.ELEMENT
    return tensor(data, dtype, block=a_is_block or b_is_block)


def _operand(value: Any, other: Any) -> tuple[Any, Any, bool]:
    """An operand's array, its type (None if the direct way does not apply), and whether it is a block."""
    if type(value) is Tensor:
        held = value.handle
        return getattr(held, "data", None), getattr(held, "dtype", None), value.type is not value.dtype
    small_integer = type(value) is int and -(2**31) <= value < 2**31
    if other.dtype.name == "fp32" and (small_integer or (type(value) is float and fits_float32(value))):
        return np.float32(value), tl.float32, False
    return (np.int32(value), tl.int32, False) if small_integer else (None, None, False)


def unary(name: str, operand: Any) -> Any:
    if type(operand) is Tensor:
        return charged(getattr(operand, f"__{name}__")(_semantic=semantic))
    return getattr(operator, f"__{name}__")(operand)


def boolean(name: str, *operands: Callable[[], Any]) -> Any:
    """`and` or `or`: constants short-circuit, and tensors combine lane by lane."""
    tensors = []
    for operand in operands:
        value = operand()
        if type(value) is Tensor:
            tensors.append(value)
        elif bool(value) == (name == "or"):
            return value
    result = tensors.pop() if tensors else value
    while tensors:
        result = binary(name, tensors.pop(), result)
    return result


def charged(result: Any) -> Any:
    """Count an operation that went through Triton's type checks."""
    size = result.numel.value if type(result) is Tensor else 0
    device.ticks += meter.CHECKED_OP + size * meter.ELEMENT
    return result


# What a call inside a kernel really calls.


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


# Assignments, choices, attributes and subscripts.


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
        device.ticks += meter.QUICK_OP
        return tensor(data[keys], owner.handle.dtype)
    return charged(owner.__getitem__(list(keys), _semantic=semantic))


def _axes(keys: tuple[Any, ...]) -> int:
    return len(keys) - keys.count(None)
