"""The values of a running kernel: Triton tensors over numpy arrays, and constants as plain Python."""

import math
import operator
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends.triton import formats
from kernvet.backends.triton.device import Handover, agreed

Shape = tuple[int, ...]

_new = object.__new__
_kinds: dict[tuple[str, Shape], type["Tensor"]] = {}
_LITERAL_TYPES = (bool, int, float)
_WRAPPERS = (tl.constexpr, tl.tuple, list, tuple)


class Divergent(ValueError):
    """A branch on a block of several values."""


class Handle:
    """A value in each running program. It never changes.

    The first axis of `lanes` is the program's, and those of `shape` follow. Any of them may have the length 1, if
    nothing varies along it.
    """

    __slots__ = ("dtype", "lanes", "shape")

    def __init__(self, lanes: np.ndarray, dtype: tl.dtype, shape: Shape) -> None:
        self.lanes, self.dtype, self.shape = lanes, dtype, shape

    def __copy__(self) -> "Handle":
        return Handle(self.lanes, self.dtype, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def full(self) -> np.ndarray:
        """With every lane of the block."""
        return expanded(self.lanes, (len(self.lanes), *self.shape))

    @property
    def data(self) -> np.ndarray:
        """As Triton's own interpreter holds it: of one program, and a scalar as one element."""
        if len(self.lanes) > 1:
            raise Handover
        return self.full[0] if self.shape else self.lanes


def expanded(lanes: np.ndarray, shape: Shape) -> np.ndarray:
    if lanes.shape == shape:
        return lanes
    whole = np.empty(shape, lanes.dtype)
    whole[...] = lanes
    return whole


def of_one(data: np.ndarray, dtype: tl.dtype, shape: Shape) -> Handle:
    """The inverse of `Handle.data`."""
    return Handle(data.reshape(1, *shape), dtype, shape)


class Tensor(tl.tensor):
    """Has a subclass for each type, since building Triton's type objects costs more than most operations."""

    block: Shape
    lane_count: int


def kind_of(dtype: tl.dtype, shape: Shape) -> type[Tensor]:
    key = dtype.name, shape
    if key not in _kinds:
        shared = tl.pointer_type(dtype.element_ty, dtype.address_space, dtype.const) if dtype.is_ptr() else dtype
        members = vars(tl.tensor(None, tl.block_type(shared, list(shape)) if shape else shared))
        _kinds[key] = type("tensor", (Tensor,), {**members, "block": shape, "lane_count": math.prod(shape)})
    return _kinds[key]


def wrap(kind: type[Tensor], handle: Any) -> Tensor:
    made = _new(kind)
    made.handle = handle
    return made


def tensor(lanes: np.ndarray, dtype: tl.dtype, shape: Shape = ()) -> Tensor:
    return wrap(kind_of(dtype, shape), Handle(lanes, dtype, shape))


def typed(value: Any) -> Any:
    """What Triton's type checker returned, as a kernel holds it."""
    if type(value) is tl.tensor:
        return wrap(kind_of(value.dtype, tuple(map(int, value.shape))), value.handle)
    value = plain(value)
    return tuple(map(typed, value)) if type(value) is tuple else value


def scalar(value: Any, dtype: tl.dtype) -> Tensor:
    return tensor(np.array([value], formats.storage(dtype)), dtype)


def as_tensor(value: Any) -> Any:
    """Numbers become tensors, of the type that the compiler gives them; anything else is left alone."""
    return scalar(value, _literal_type(value)) if isinstance(value, _LITERAL_TYPES) else value


def _literal_type(value: float) -> tl.dtype:
    if isinstance(value, bool):
        return tl.int1
    if isinstance(value, float):
        return tl.float32 if fits_float32(value) else tl.float64
    if -(2**31) <= value < 2**32:
        return tl.int32 if value < 2**31 else tl.uint32
    return tl.int64 if value < 2**63 else tl.uint64


def fits_float32(value: float) -> bool:
    size = abs(value)
    return not (0 < size < 2.0**-126 or (2 - 2.0**-23) * 2.0**127 < size < np.inf)


def plain(value: Any) -> Any:
    """Strip Triton's constant wrappers, so that Python's own operators apply."""
    if not isinstance(value, _WRAPPERS):
        return value
    if isinstance(value, tl.constexpr):
        return plain(value.value)
    if isinstance(value, (tl.tuple, list)) or type(value) is tuple:
        named = isinstance(value, tl.tuple) and any(value.type.fields or ())
        return value if named else tuple(map(plain, value))
    return value


def truth(value: Any) -> bool:
    if not isinstance(value, tl.tensor):
        return bool(value)
    held = value.handle
    if held.size != 1:
        raise Divergent("a condition has more than one value")
    return bool(agreed(formats.decode(held.lanes, held.dtype, 1).astype(bool, copy=False)))


def integer(value: Any) -> int:
    return operator.index(agreed(integers(value)) if isinstance(value, tl.tensor) else value)


def integers(value: tl.tensor) -> np.ndarray:
    """One for each program, or one for all."""
    held = value.handle
    if held.size != 1 or held.lanes.dtype.kind == "f":
        raise TypeError(f"{value.type} is no integer")
    return held.lanes.reshape(-1)
