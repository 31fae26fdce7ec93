"""The instructions that Triton's type checker emits, carried out on numpy arrays.

Triton's own interpreter supplies the ones that it gets right.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import InterpreterBuilder
from triton.runtime.interpreter import TensorHandle as Handle

from kernvet.backends.triton import formats, libdevice, memory, meter
from kernvet.backends.triton.device import device, source_line
from kernvet.backends.triton.values import as_tensor, handle, plain, tensor
from kernvet.core.aborts import NotEmulated

_UPDATES: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(["ADD", "FADD"], np.add),
    **dict.fromkeys(["MAX", "UMAX"], np.fmax),
    **dict.fromkeys(["MIN", "UMIN"], np.fmin),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "XCHG": lambda _, new: new,
}
_DOT_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")  # those of sm_90


# The builder's memory instructions: plain and block pointers, tensor descriptors and atomics.
#
# Triton's releases pass different cache and ordering hints after the operands. Only `volatile` matters here.


class Accesses:
    def create_addptr(self, pointers: Handle, offsets: Handle) -> Handle:
        return handle(memory.advance(pointers.data, offsets.data, pointers.dtype), pointers.dtype)

    def create_load(self, pointers: Handle, *hints: Any) -> Handle:
        return self.create_masked_load(pointers, None, None, *hints)

    def create_store(self, pointers: Handle, values: Handle, *_: Any) -> None:
        memory.store(pointers, values.data, None)

    def create_masked_load(self, pointers: Handle, mask: Any, other: Handle | None, *hints: Any, **_: Any) -> Handle:
        volatile = device.watch is not None and any(hint is True or getattr(hint, "name", "") == "CV" for hint in hints)
        loaded = memory.load(pointers, _array(mask), _array(other), volatile=volatile)
        return handle(loaded, pointers.dtype.element_ty)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Any, *_: Any) -> None:
        memory.store(pointers, values.data, _array(mask))

    def create_tensor_pointer_load(self, block: Any, checked_axes: Any, padding: Any, *_: Any) -> Handle:
        pointers, mask = block.materialize_pointers(checked_axes)
        return _padded_load(pointers, mask, padding)

    def create_descriptor_load(self, descriptor: Any, offsets: list[Handle], *_: Any) -> Handle:
        pointers, mask = descriptor.materialize_pointers(offsets)
        return _padded_load(pointers, mask, descriptor.padding)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, values: Handle, offsets: list[Handle]) -> None:
        pointers, mask = descriptor.materialize_pointers(offsets)
        self.create_atomic_rmw(kind, pointers, values, mask)

    def create_atomic_rmw(self, kind: Any, pointers: Handle, values: Handle, mask: Any, *_: Any) -> Handle:
        dtype, operation = pointers.dtype.element_ty, _UPDATES[kind.name]

        def update(old: np.ndarray, operand: np.ndarray) -> np.ndarray:
            return formats.encode(operation(formats.decode(old, dtype), formats.decode(operand, dtype)), dtype)

        return handle(memory.atomic(pointers, _array(mask), update, values.data), dtype)

    def create_atomic_cas(self, pointers: Handle, expected: Handle, values: Handle, *_: Any) -> Handle:
        dtype = pointers.dtype.element_ty
        if values.data.itemsize != formats.storage(dtype).itemsize:
            raise TypeError(f"atomic_cas puts {values.dtype} in {dtype}")
        found = memory.atomic(pointers, None, _swap_if_equal, expected.data, values.data)
        return handle(found.view(values.data.dtype), values.dtype)

    def create_atomic_poll(self, *_: Any) -> None:
        raise NotImplementedError("atomic_poll")


def _array(value: Any) -> np.ndarray | None:
    return value.data if isinstance(value, Handle) else value


def _padded_load(pointers: Handle, mask: Any, padding: Any) -> Handle:
    dtype = pointers.dtype.element_ty
    with_nan = padding is not None and padding.name == "PAD_NAN"
    other = formats.encode(np.array([np.nan]), dtype) if with_nan else None
    return handle(memory.load(pointers, _array(mask), other), dtype)


def _swap_if_equal(old: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    bits = f"u{old.itemsize}"
    return np.where(old.view(bits) == expected.view(bits), new.view(old.dtype), old)


def _values(operand: Handle) -> np.ndarray:
    return formats.decode(operand.data, operand.dtype)


def _rounded(values: np.ndarray, dtype: tl.dtype) -> Handle:
    return handle(formats.encode(values, dtype), dtype)


# Its other instructions.


class Builder(Accesses, InterpreterBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.options: Any = dataclasses.replace(
            self.options, sanitize_overflow=False, allowed_dot_input_precisions=_DOT_PRECISIONS
        )
        self.codegen_fns["convert_custom_types"] = self._unsupported_float8

    def _unsupported_float8(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("float8e4b15")

    def create_get_program_id(self, axis: int) -> Handle:
        return handle(np.array([device.program.index[axis]], np.int32), tl.int32)

    def create_get_num_programs(self, axis: int) -> Handle:
        return handle(np.array([device.grid[axis]], np.int32), tl.int32)

    def get_bf16(self, value: float) -> Handle:
        return _rounded(np.array([value], np.float32), tl.bfloat16)

    def get_null_value(self, dtype: tl.dtype) -> Handle:
        return handle(np.zeros(1, formats.storage(dtype.scalar)), dtype.scalar)

    def get_all_ones_value(self, dtype: tl.dtype) -> Handle:
        return handle(~self.get_null_value(dtype).data, dtype.scalar)

    def cast_impl(self, source: Handle, target: tl.dtype) -> Handle:
        return _rounded(_values(source), target.scalar)

    def create_fp_to_fp(self, source: Handle, target: tl.dtype, rounding: Any) -> Handle:
        toward_zero = rounding is not None and rounding.name == "RTZ"
        return handle(formats.encode(_values(source), target.scalar, toward_zero=toward_zero), target.scalar)

    def create_bitcast(self, source: Handle, target: tl.dtype) -> Handle:
        dtype = target.scalar
        if dtype.is_ptr():
            return handle(source.data.astype(formats.ADDRESS), memory.owned(dtype, memory.buffers_of(source.dtype)))
        return handle(source.data.view(formats.storage(dtype)), dtype)

    create_int_to_ptr = create_ptr_to_int = create_bitcast

    def unary_op(self, operand: Handle, operation: Callable[..., np.ndarray]) -> Handle:
        return _rounded(operation(_values(operand)), operand.dtype)

    def binary_op(self, left: Handle, right: Handle, operation: Callable[..., np.ndarray]) -> Handle:
        if left.data.dtype == bool:  # one-bit arithmetic wraps: 1 + 1 is 0
            return _rounded(operation(left.data.view(np.uint8), right.data.view(np.uint8)) & 1, tl.int1)
        result = operation(_values(left), _values(right))
        return _rounded(result, tl.int1 if result.dtype == bool else left.dtype)

    def create_minnumf(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.fmax)

    def create_clampf(self, operand: Handle, low: Handle, high: Handle, nans: Any) -> Handle:
        larger, smaller = (np.fmax, np.fmin) if nans.name == "NONE" else (np.maximum, np.minimum)
        return self.binary_op(self.binary_op(operand, low, larger), high, smaller)

    def create_ashr(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, lambda a, b: a.view(f"i{a.itemsize}") >> b.view(f"i{b.itemsize}"))

    def create_lshr(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, lambda a, b: a.view(f"u{a.itemsize}") >> b.view(f"u{b.itemsize}"))

    def create_umulhi(self, left: Handle, right: Handle) -> Handle:
        unsigned = f"u{left.data.itemsize}"
        return _rounded(formats.high_product(left.data.view(unsigned), right.data.view(unsigned)), left.dtype)

    def create_fma(self, x: Handle, y: Handle, z: Handle) -> Handle:
        return _rounded(formats.fma(_values(x), _values(y), _values(z)), z.dtype)

    def create_erf(self, operand: Handle) -> Handle:
        return self.unary_op(operand, formats.from_torch("erf"))

    def create_select(self, condition: Handle, left: Handle, right: Handle) -> Handle:
        # Compiled integers have no sign, and Triton's atomic_min relies on that to choose between two kinds.
        chosen = np.where(condition.data, left.data, right.data.view(left.data.dtype))
        return handle(chosen, memory.either(left.dtype, right.dtype))

    def create_join(self, left: Handle, right: Handle) -> Handle:
        return handle(np.stack([left.data, right.data], axis=-1), memory.either(left.dtype, right.dtype))

    def create_cat(self, left: Handle, right: Handle) -> Handle:
        return handle(np.concatenate([left.data, right.data]), memory.either(left.dtype, right.dtype))

    def create_splat(self, block: tl.block_type, operand: Handle) -> Handle:
        return handle(np.full([int(size) for size in block.shape], operand.data, operand.data.dtype), operand.dtype)

    def create_unsplat(self, operand: Handle) -> Handle:
        return handle(operand.data.reshape(1), operand.dtype)

    def create_histogram(self, operand: Handle, bins: int, mask: Handle | None) -> Handle:
        counted = (operand.data >= 0) & (operand.data < bins) & (True if mask is None else mask.data)
        return _rounded(np.bincount(operand.data[counted].astype(np.int64), minlength=bins), tl.int32)

    def create_dot(self, a: Handle, b: Handle, total: Handle, precision: Any, *_: Any) -> Handle:
        left, right = _values(a), _values(b)
        if a.dtype.is_fp32() and precision.name == "TF32":
            device.tf32 = True
            left, right = formats.truncate_to_tf32(left), formats.truncate_to_tf32(right)
        device.ticks += total.data.size * left.shape[-1] // meter.PRODUCTS_PER_TICK
        device.ticks += meter.DOT + (left.size + right.size) * meter.ELEMENT
        # Sums of int8 products are exact in float64, which has a fast matmul.
        working = np.float32 if total.dtype.name in ("fp16", "fp32") else np.float64
        product = left.astype(working, copy=False) @ right.astype(working, copy=False)
        return _rounded((product.astype(np.int64) if total.dtype.is_int() else product) + total.data, total.dtype)

    def create_extern_elementwise(
        self, _library: str, _path: str, symbol: str, operands: list[Handle], result: tl.dtype, *_: Any
    ) -> Handle:
        device.ticks += operands[0].data.size * meter.SPECIAL_ELEMENT
        return _rounded(libdevice.function(symbol)(*(operand.data for operand in operands)), result.scalar)

    def create_inline_asm(self, *_: Any) -> None:
        raise NotEmulated(f"the inline assembly at {source_line()} needs a GPU")


# Triton's own type checker and promotion rules, driving our builder.


class _Semantic(TritonSemantic):
    """Shortcuts for the steps that most operations begin with, which Triton spends building type objects."""

    def to_tensor(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        converted = as_tensor(plain(x))
        return converted if type(converted) is tl.tensor else super().to_tensor(x, *args, **kwargs)

    def broadcast_impl_value(self, lhs: tl.tensor, rhs: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
        if not lhs.type.is_block() and not rhs.type.is_block():
            return lhs, rhs
        left, right = lhs.handle.data, rhs.handle.data
        shape = left.shape if left.shape == right.shape else np.broadcast(left, right).shape
        return _spread(lhs, shape), _spread(rhs, shape)


def _spread(value: tl.tensor, shape: tuple[int, ...]) -> tl.tensor:
    data = value.handle.data
    if data.shape == shape and value.type.is_block():
        return value
    spread = np.empty(shape, data.dtype)
    spread[...] = data
    return tensor(spread, value.handle.dtype)


semantic = _Semantic(Builder())
