"""Python's operators inside a kernel. On constants they are Python's own; on tensors, Triton's."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.runtime.interpreter import costs, formats, memory
from kernvet.runtime.interpreter.device import device
from kernvet.runtime.interpreter.semantics import semantic
from kernvet.runtime.interpreter.values import fits_float32, tensor

Tensor = tl.tensor
Ufunc = Callable[[Any, Any], np.ndarray]

BINARY = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not", ast.Invert: "invert"}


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
    device.ticks += costs.QUICK_OP + data.size * costs.ELEMENT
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
    device.ticks += costs.CHECKED_OP + size * costs.ELEMENT
    return result
