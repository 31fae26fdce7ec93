"""The values of a running kernel: Triton tensors over numpy arrays, and constants as plain Python."""

import operator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from kernvet.backends.triton import formats

_new = object.__new__
_templates: dict[tuple[str, tuple[int, ...]], dict[str, Any]] = {}
_LITERAL_TYPES = (bool, int, float)
_WRAPPERS = (tl.constexpr, tl.tuple, list, tuple)


class Divergent(ValueError):
    """A branch on a block of several values."""


def handle(data: np.ndarray, dtype: tl.dtype) -> TensorHandle:
    """A TensorHandle, without its constructor's checks."""
    made = _new(TensorHandle)
    made.data, made.dtype = data, dtype
    return made


def tensor(data: np.ndarray, dtype: tl.dtype, *, block: bool = True) -> tl.tensor:
    """A tensor of `data`. Building Triton's type objects costs more than most operations, so they are shared."""
    key = (dtype.name, data.shape if block else ())
    template = _templates.get(key)
    if template is None:
        shared = tl.pointer_type(dtype.element_ty, dtype.address_space, dtype.const) if dtype.is_ptr() else dtype
        template = _templates[key] = vars(tl.tensor(None, tl.block_type(shared, list(data.shape)) if block else shared))
    made = _new(tl.tensor)
    made.__dict__.update(template)
    made.handle = handle(data, dtype)
    return made


def scalar(value: Any, dtype: tl.dtype) -> tl.tensor:
    return tensor(np.array([value], formats.storage(dtype)), dtype, block=False)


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
    if value.handle.data.size != 1:
        raise Divergent("a condition has more than one value")
    return bool(formats.decode(value.handle.data, value.dtype).item())


def integer(value: Any) -> int:
    return operator.index(value.handle.data.item() if isinstance(value, tl.tensor) else value)
