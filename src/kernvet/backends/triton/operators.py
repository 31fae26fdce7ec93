"""Python's operators inside a kernel. On constants they are Python's own; on tensors, Triton's."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends import meter
from kernvet.backends.triton import formats, memory, recipes
from kernvet.backends.triton.builder import lift
from kernvet.backends.triton.device import TooWide, device
from kernvet.backends.triton.values import Handle, Shape, Tensor, fits_float32, kind_of, typed

Operator = Callable[[Any, Any], Any]

# Most of a kernel is arithmetic on these types, which numpy promotes and broadcasts exactly as Triton does.
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BITWISE: dict[str, Operator] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_NUMERIC: dict[str, Operator] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, **_COMPARISONS}
_INTEGER: dict[str, Operator] = {**_NUMERIC, **_BITWISE, "floordiv": formats.quotient, "mod": formats.remainder}
_DIRECT: dict[tuple[str, str], dict[str, Operator]] = {
    ("fp32", "fp32"): {**_NUMERIC, "truediv": np.divide, "mod": np.fmod},
    ("int1", "int1"): _BITWISE,
    **{(a, b): _INTEGER for a in ("int32", "int64") for b in ("int32", "int64")},
}
REMEMBERED_CONSTANTS = 4096  # an unrolled loop has many

_new = object.__new__
_operators: dict[tuple[str, type, type], Operator] = {}


def binary(name: str, left: Any, right: Any) -> Any:
    key = name, type(left), type(right)
    try:
        found = _operators[key]
    except KeyError:
        found = _operators[key] = _operator(*key)
    return found(left, right)


def _operator(name: str, left: type, right: type) -> Operator:
    if left is tl.tensor or right is tl.tensor:  # as a descriptor or an aggregate holds it
        return lambda a, b: binary(name, typed(a), typed(b))
    if not issubclass(left, Tensor) and not issubclass(right, Tensor):
        return getattr(operator, f"__{name}__")
    return direct(name, left, right) or functools.partial(checked, name)


def checked(name: str, left: Any, right: Any) -> tl.tensor:
    if isinstance(left, Tensor):
        return charged(recipes.call(getattr(Tensor, f"__{name}__"), (left, right), {}))
    return charged(recipes.call(getattr(Tensor, f"__r{name}__"), (right, left), {}))


def direct(name: str, left: Any, right: Any) -> Operator | None:
    """For operands of these classes, the way by numpy alone; or None where Triton's own rules are needed."""
    a_type, b_type = _operand_type(left, right), _operand_type(right, left)
    if a_type is None or b_type is None:
        return None
    shape = np.broadcast_shapes(getattr(left, "block", ()), getattr(right, "block", ()))
    if ufunc := _DIRECT.get((a_type.name, b_type.name), {}).get(name):
        dtype = tl.int1 if name in _COMPARISONS else max(a_type, b_type, key=lambda each: each.primitive_bitwidth)
    elif name == "add" and a_type.is_ptr() and not a_type.element_ty.is_block() and b_type.name in ("int32", "int64"):
        ufunc, dtype = functools.partial(memory.advance, memory.width_of(a_type)), a_type
    else:
        return None
    return _applying(name, ufunc, _reader(left, a_type, shape), _reader(right, b_type, shape), kind_of(dtype, shape))


def _applying(name: str, ufunc: Operator, first: Any, second: Any, kind: type[Tensor]) -> Operator:
    dtype, shape, size = None if kind.dtype.is_ptr() else kind.dtype, kind.block, kind.lane_count
    ticks = meter.QUICK_OP + size * meter.ELEMENT

    def apply(left: Any, right: Any) -> Any:
        a, b = first(left), second(right)
        if a is None or b is None:
            return checked(name, left, right)
        if size > device.room:
            raise TooWide(size)
        device.ticks += ticks
        result = _new(kind)
        result.handle = Handle(ufunc(a, b), dtype or left.handle.dtype, shape)  # a pointer's own has its buffers
        return result

    return apply


def _operand_type(kind: Any, other: Any) -> tl.dtype | None:
    if issubclass(kind, Tensor):
        return kind.dtype
    if other.dtype.name == "fp32" and kind in (int, float):
        return tl.float32
    return tl.int32 if kind is int else None


def _reader(kind: Any, dtype: tl.dtype, shape: Shape) -> Callable[[Any], np.ndarray | None]:
    """From an operand to an array that numpy will broadcast rightly. It is quickest with one that has no axes."""
    if not issubclass(kind, Tensor):
        return _integer if dtype is tl.int32 else _real
    if len(kind.block) == len(shape):
        return operator.attrgetter("handle.lanes")
    index = lift(kind.block, shape)
    if kind.block:
        return lambda value: value.handle.lanes[index]
    return lambda value: lanes.reshape(()) if len(lanes := value.handle.lanes) == 1 else lanes[index]


@functools.lru_cache(REMEMBERED_CONSTANTS)
def _integer(value: int) -> np.ndarray | None:
    return np.array(value, np.int32) if -(2**31) <= value < 2**31 else None


def _real(value: float) -> np.ndarray | None:
    fits = fits_float32(value) if type(value) is float else _integer(value) is not None
    return np.array(value, np.float32) if fits else None


def unary(name: str, operand: Any) -> Any:
    if isinstance(operand, tl.tensor):
        return charged(recipes.call(getattr(Tensor, f"__{name}__"), (operand,), {}))
    return getattr(operator, f"__{name}__")(operand)


def boolean(name: str, *operands: Callable[[], Any]) -> Any:
    """`and` or `or`: constants short-circuit, and tensors combine lane by lane."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) == (name == "or"):
            return value
    result = tensors.pop() if tensors else value
    while tensors:
        result = binary(name, tensors.pop(), result)
    return result


def charged(result: Any) -> Any:
    """Count an operation that is subject to Triton's type checks."""
    device.ticks += meter.CHECKED_OP + (result.lane_count * meter.ELEMENT if isinstance(result, Tensor) else 0)
    return result
