"""The instructions that Triton's type checker emits, carried out on numpy arrays.

Triton's own interpreter supplies the ones that it gets right.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder
from triton.runtime.interpreter import TensorHandle as Handle

from kernvet.runtime.interpreter import bounds, costs, formats, libdevice, special
from kernvet.runtime.interpreter.accesses import Accesses
from kernvet.runtime.interpreter.device import device, source_line
from kernvet.runtime.interpreter.values import handle
from kernvet.runtime.stops import NotEmulated

_DOT_PRECISIONS = ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")  # those of sm_90


def _values(operand: Handle) -> np.ndarray:
    return formats.decode(operand.data, operand.dtype)


def _rounded(values: np.ndarray, dtype: tl.dtype) -> Handle:
    return handle(formats.encode(values, dtype), dtype)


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
            return handle(source.data.astype(formats.ADDRESS), bounds.owned(dtype, bounds.buffers_of(source.dtype)))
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
        return _rounded(special.high_product(left.data.view(unsigned), right.data.view(unsigned)), left.dtype)

    def create_fma(self, x: Handle, y: Handle, z: Handle) -> Handle:
        return _rounded(special.fma(_values(x), _values(y), _values(z)), z.dtype)

    def create_erf(self, operand: Handle) -> Handle:
        return self.unary_op(operand, special.from_torch("erf"))

    def create_select(self, condition: Handle, left: Handle, right: Handle) -> Handle:
        # Compiled integers have no sign, and Triton's atomic_min relies on that to choose between two kinds.
        chosen = np.where(condition.data, left.data, right.data.view(left.data.dtype))
        return handle(chosen, bounds.either(left.dtype, right.dtype))

    def create_join(self, left: Handle, right: Handle) -> Handle:
        return handle(np.stack([left.data, right.data], axis=-1), bounds.either(left.dtype, right.dtype))

    def create_cat(self, left: Handle, right: Handle) -> Handle:
        return handle(np.concatenate([left.data, right.data]), bounds.either(left.dtype, right.dtype))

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
        device.ticks += total.data.size * left.shape[-1] // costs.PRODUCTS_PER_TICK
        device.ticks += costs.DOT + (left.size + right.size) * costs.ELEMENT
        # Sums of int8 products are exact in float64, which has a fast matmul.
        working = np.float32 if total.dtype.name in ("fp16", "fp32") else np.float64
        product = left.astype(working, copy=False) @ right.astype(working, copy=False)
        return _rounded((product.astype(np.int64) if total.dtype.is_int() else product) + total.data, total.dtype)

    def create_extern_elementwise(
        self, _library: str, _path: str, symbol: str, operands: list[Handle], result: tl.dtype, *_: Any
    ) -> Handle:
        device.ticks += operands[0].data.size * costs.SPECIAL_ELEMENT
        return _rounded(libdevice.function(symbol)(*(operand.data for operand in operands)), result.scalar)

    def create_inline_asm(self, *_: Any) -> None:
        raise NotEmulated(f"the inline assembly at {source_line()} needs a GPU")
