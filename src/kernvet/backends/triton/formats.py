"""Number formats. bfloat16 and float8 values are held as their bits, and computed on as float32."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl

from kernvet.backends import meter
from kernvet.backends.triton.device import device

_SPLITTER = 2.0**27 + 1  # cuts a float64 into halves whose products are exact
# Mantissa bits, exponent bias, and the code of the largest finite value.
_FLOAT8 = {"fp8e4nv": (3, 7, 0x7E), "fp8e5": (2, 15, 0x7B)}
_FLOAT8_SIGN, _FLOAT8_NAN, _E5_INFINITY = 0x80, 0x7F, 0x7C
_BF16_NAN = 0x7FFF
_HALF_AND_SINGLE = frozenset({np.dtype(np.float16), np.dtype(np.float32)})
_QUICKER_BY_TORCH = 4096  # elements: numpy converts float16 bit by bit, and torch with the processor's instruction
_ONE_THREAD = 2**15 - 64  # elements: torch shares out any more among its threads, which costs more than it saves
_QUICKER_UNSIGNED = 1024  # elements from which it pays to look for a division that numpy can do with vectors
_TF32_BITS = np.uint32(0xFFFFE000)  # sign, exponent and ten bits of mantissa

_STORAGE: dict[str, np.dtype] = {
    **{f"{sign}int{bits}": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **dict.fromkeys(_FLOAT8, np.dtype(np.uint8)),
    "bf16": np.dtype(np.uint16),
    "int1": np.dtype(bool),
}
ADDRESS = np.dtype(np.uint64)
ENCODED = frozenset({"bf16", *_FLOAT8})


# Arithmetic that numpy lacks.


def from_torch(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """A function of torch.special on whole blocks, hidden from whatever modes the caller has entered."""

    def function(values: np.ndarray) -> np.ndarray:
        device.ticks += meter.CHECKED_OP + values[0].size * meter.SPECIAL_ELEMENT
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return getattr(torch.special, name)(torch.from_numpy(values.astype(np.float64))).numpy()

    return function


def fma(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """x * y + z in float64, with the product unrounded."""
    product = x.astype(np.float64) * y
    total = product + z
    if x.dtype != np.float64:
        return total
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    product_error = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    absorbed = total - product
    correction = (product - (total - absorbed)) + (z - absorbed) + product_error
    return np.where(np.isfinite(correction), total + correction, total)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of integers, rounded toward zero as in C."""
    return a // b if _is_plain_division(a, b) else (a - np.fmod(a, b)) // b


def remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a - a // b * b if _is_plain_division(a, b) else np.fmod(a, b)


def _is_plain_division(a: np.ndarray, b: np.ndarray) -> bool:
    return a.size >= _QUICKER_UNSIGNED and b.size == 1 and b.item() > 0 and a.min() >= 0


def high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The upper half of the double-width product of two integers."""
    wide = object if a.itemsize == 8 else f"{a.dtype.kind}8"
    return ((a.astype(wide) * b.astype(wide)) >> (8 * a.itemsize)).astype(a.dtype)


# Values as bits, and back.


def storage(dtype: tl.dtype) -> np.dtype:
    """The numpy type that holds a scalar Triton type."""
    return ADDRESS if dtype.is_ptr() else _STORAGE[dtype.name]


def decode(data: np.ndarray, dtype: tl.dtype, count: int) -> np.ndarray:
    """The values that `data` stands for, in a type that numpy can compute with. Each program has `count` of them."""
    if dtype.name not in ENCODED:
        return data
    device.ticks += count * meter.ELEMENT
    if dtype.name == "bf16":
        return (data.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return _float8_values(dtype.name).take(data)


def encode(values: np.ndarray, dtype: tl.dtype, count: int, *, toward_zero: bool = False) -> np.ndarray:
    """Convert as the GPU does: floats round to nearest even, and float8 and integers saturate."""
    name = dtype.name
    if name in ENCODED or name == "fp16":
        device.ticks += count * meter.CONVERTED_ELEMENT
        if not (current := meter.current()).halved:
            current.halved = _is_rounded(values, name)
    if name == "bf16":
        return _to_bfloat16(_to_float(values, np.dtype(np.float32), toward_zero), toward_zero)
    if name in _FLOAT8:
        return _to_float8(values.astype(np.float64), name, toward_zero)
    target = storage(dtype)
    if target.kind == "f":
        return _to_float(values, target, toward_zero)
    if values.dtype.kind == "f" and target.kind != "b":
        return _to_integer(values, target)
    return values.astype(target, copy=False)


def _is_rounded(values: np.ndarray, name: str) -> bool:
    """What numpy has computed in float16 may have been, and so may what is not float32."""
    if values.dtype != np.float32:
        return bool((np.isfinite(values) & (values != 0)).any())
    return bool((values.view(np.uint32) & (~_TF32_BITS if name == "fp16" else np.uint32(0xFFFF))).any())


def truncate_to_tf32(values: np.ndarray) -> np.ndarray:
    """Triton hands float32 bits to the tensor cores unrounded, and they ignore the low thirteen."""
    return (values.view(np.uint32) & _TF32_BITS).view(np.float32)


def converted(values: np.ndarray, target: np.dtype) -> np.ndarray:
    """As `astype`."""
    if values.size < _QUICKER_BY_TORCH or {values.dtype, target} != _HALF_AND_SINGLE:
        return values.astype(target, copy=False)
    source, result = np.require(values, requirements=["C", "W"]).reshape(-1), np.empty(values.size, target)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        for start in range(0, source.size, _ONE_THREAD):
            piece = slice(start, start + _ONE_THREAD)
            torch._C.TensorBase.copy_(torch.from_numpy(result[piece]), torch.from_numpy(source[piece]))
    return result.reshape(values.shape)


def _to_float(values: np.ndarray, target: np.dtype, toward_zero: bool) -> np.ndarray:
    nearest = converted(values, target)
    if not toward_zero:
        return nearest
    return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, target.type(0)), nearest)


def _to_bfloat16(values: np.ndarray, toward_zero: bool) -> np.ndarray:
    bits: Any = values.view(np.uint32)
    if not toward_zero:
        bits = bits + (0x7FFF + ((bits >> 16) & 1))  # just under half a step, or half where that makes it even
    return np.where(np.isnan(values), _BF16_NAN, bits >> 16).astype(np.uint16)


def _to_float8(values: np.ndarray, name: str, toward_zero: bool) -> np.ndarray:
    finite = _float8_values(name)[: _FLOAT8[name][2] + 1].astype(np.float64)
    size = np.fmin(np.abs(values), finite[-1])
    code = np.searchsorted(finite, size, side="right") - 1
    if not toward_zero:
        middle = (finite[code] + np.append(finite[1:], np.inf)[code]) / 2
        code = code + ((size > middle) | ((size == middle) & (code % 2 == 1)))
    return np.where(np.isnan(values), _FLOAT8_NAN, code + _FLOAT8_SIGN * np.signbit(values)).astype(np.uint8)


@functools.cache
def _float8_values(name: str) -> np.ndarray:
    mantissa_bits, bias, largest = _FLOAT8[name]
    exponent, mantissa = np.divmod(np.arange(_FLOAT8_SIGN), 1 << mantissa_bits)
    sizes = ((exponent > 0) + mantissa / (1 << mantissa_bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    sizes[largest + 1 :] = np.nan
    if name == "fp8e5":
        sizes[_E5_INFINITY] = np.inf
    return np.concatenate([sizes, -sizes]).astype(np.float32)


def _to_integer(values: np.ndarray, target: np.dtype) -> np.ndarray:
    """NaN becomes 0. The narrowest conversion that the GPU has is to 16 bits, so bytes wrap."""
    wide = np.dtype(f"{target.kind}{max(target.itemsize, 2)}")
    limits = np.iinfo(wide)
    values = values.astype(np.float64)
    result = np.where(np.isnan(values), 0, np.maximum(values, limits.min)).astype(wide)
    result[values >= limits.max] = limits.max
    return result.astype(target, copy=False)
