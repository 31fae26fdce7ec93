"""The instructions that Triton's type checker emits, carried out on numpy arrays.

Triton's own interpreter supplies the ones that it gets right.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import InterpreterBuilder

from kernvet.backends import meter
from kernvet.backends.triton import assembly, atomics, formats, libdevice, memory
from kernvet.backends.triton.device import alone, device, make_room
from kernvet.backends.triton.tiles import TileHandle
from kernvet.backends.triton.values import Handle, Shape, as_tensor, expanded, kind_of, of_one, plain, wrap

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
_INTEGERS = [getattr(tl, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_ROUNDED_ONCE = frozenset({np.add, np.subtract, np.multiply})  # numpy computes their float16 in float32, only slowly


# The builder's memory instructions: plain and block pointers, tensor descriptors and atomics.
#
# Triton's releases pass different cache and ordering hints after the operands. Only `volatile` matters here.


class Accesses:
    def create_addptr(self, pointers: Handle, offsets: Handle) -> Handle:
        moved = memory.advance(memory.width_of(pointers.dtype), pointers.lanes, offsets.lanes)
        return Handle(moved, pointers.dtype, pointers.shape)

    def create_load(self, pointers: Handle, *hints: Any) -> Handle:
        return self.create_masked_load(pointers, None, None, *hints)

    def create_store(self, pointers: Handle, values: Handle, *_: Any) -> None:
        self.create_masked_store(pointers, values, None)

    def create_masked_load(self, pointers: Handle, mask: Any, other: Handle | None, *hints: Any, **_: Any) -> Handle:
        volatile = device.watch is not None and any(hint is True or getattr(hint, "name", "") == "CV" for hint in hints)
        mask = _mask_for(pointers, mask)
        return memory.load(pointers, mask, None if other is None else other.lanes, volatile=volatile)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Handle | None, *_: Any) -> None:
        memory.store(pointers, _fitted(values, pointers.shape), _mask_for(pointers, mask))

    def create_make_block_ptr(self, base: Handle, shape: Any, strides: Any, offsets: Any, block: Any, _: Any) -> Any:
        return TileHandle(base, shape, strides, _shape(block), offsets)

    def create_advance(self, tile: TileHandle, steps: Sequence[Handle]) -> TileHandle:
        return tile.advanced(steps)

    def create_tensor_pointer_load(self, tile: TileHandle, checked: Any, padding: Any, *_: Any) -> Handle:
        return _padded_load(*tile.pointers(tile.offsets, checked), padding)

    def create_tensor_pointer_store(self, tile: TileHandle, values: Handle, checked: Any, *_: Any) -> None:
        pointers, mask = tile.pointers(tile.offsets, checked)
        memory.store(pointers, values, mask)

    def create_make_tensor_descriptor(
        self, base: Handle, shape: Any, strides: Any, block: Any, _signed: bool, padding: Any = None
    ) -> TileHandle:
        tile = TileHandle(base, shape, strides, _shape(block), padding=padding)
        tile.validate()
        return tile

    def create_descriptor_load(self, tile: TileHandle, offsets: Sequence[Handle], *_: Any) -> Handle:
        return _padded_load(*tile.described(offsets), tile.padding)

    def create_descriptor_store(self, tile: TileHandle, values: Handle, offsets: Sequence[Handle]) -> None:
        pointers, mask = tile.described(offsets)
        memory.store(pointers, values, mask)

    def create_descriptor_gather(self, tile: TileHandle, rows: Handle, column: Handle, _type: Any) -> Handle:
        make_room(rows.size * tile.block[-1])
        loaded = [self.create_descriptor_load(tile, [Handle(row, tl.int32, ()), column]) for row in rows.full.T]
        lanes = np.concatenate(np.broadcast_arrays(*(row.full for row in loaded)), axis=1)
        return Handle(lanes, loaded[0].dtype, lanes.shape[1:])

    def create_descriptor_scatter(self, tile: TileHandle, values: Handle, rows: Handle, column: Handle) -> None:
        for row, lanes in zip(rows.full.T, values.full.swapaxes(0, 1), strict=True):
            line = Handle(lanes[:, None], values.dtype, tile.block)
            self.create_descriptor_store(tile, line, [Handle(row, tl.int32, ()), column])

    def create_descriptor_reduce(self, kind: Any, tile: TileHandle, values: Handle, offsets: Sequence[Handle]) -> None:
        alone()  # its values need not have the elements' type
        pointers, mask = tile.described(offsets)
        self.create_atomic_rmw(kind, pointers, values, mask)

    def create_atomic_rmw(self, kind: Any, pointers: Handle, values: Handle, mask: Any, *_: Any) -> Handle:
        dtype, operation = pointers.dtype.element_ty, _UPDATES[kind.name]
        values, mask = _fitted(values, pointers.shape), _mask_for(pointers, mask)
        if device.batch is not None:
            return atomics.defer(pointers, mask, operation, values)

        def update(old: np.ndarray, operand: np.ndarray) -> np.ndarray:
            decoded = (formats.decode(bits, dtype, old.size) for bits in (old, operand))
            return formats.encode(operation(*decoded), dtype, old.size)

        return of_one(memory.atomic(pointers, mask and mask.data, update, values.data), dtype, pointers.shape)

    def create_atomic_cas(self, pointers: Handle, expected: Handle, values: Handle, *_: Any) -> Handle:
        dtype = pointers.dtype.element_ty
        if values.lanes.itemsize != formats.storage(dtype).itemsize:
            raise TypeError(f"atomic_cas puts {values.dtype} in {dtype}")
        found = memory.atomic(pointers, None, _swap_if_equal, expected.data, values.data)
        return of_one(found.view(values.lanes.dtype), values.dtype, pointers.shape)

    def create_barrier(self) -> None:
        if device.warps is not None:
            device.warps.barrier()

    def create_atomic_poll(self, *_: Any) -> None:
        raise NotImplementedError("atomic_poll")


def _mask_for(pointers: Handle, mask: Handle | None) -> Handle | None:
    if mask is not None and (mask.lanes.dtype != bool or mask.shape != pointers.shape):
        if mask.lanes.dtype != bool:
            raise TypeError(f"a mask of {mask.dtype}")
        return _fitted(mask, pointers.shape)
    return mask


def _fitted(value: Handle, shape: Shape) -> Handle:
    """Broadcast, which copies nothing."""
    if value.shape == shape:
        return value
    if value.shape and any(
        size not in (1, to) for size, to in zip(value.shape, shape[-len(value.shape) :], strict=True)
    ):
        raise ValueError(f"a block of {value.shape} does not fit {shape}")
    make_room(math.prod(shape))
    return Handle(value.lanes[lift(value.shape, shape)], value.dtype, shape)


def _shape(sizes: Any) -> Shape:
    return tuple(map(int, sizes))


def _padded_load(pointers: Handle, mask: Handle | None, padding: Any) -> Handle:
    other = None
    if padding is not None and padding.name == "PAD_NAN":
        other = formats.encode(np.full((1,) * pointers.lanes.ndim, np.nan), pointers.dtype.element_ty, 1)
    return memory.load(pointers, mask, other)


def _swap_if_equal(old: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    bits = f"u{old.itemsize}"
    return np.where(old.view(bits) == expected.view(bits), new.view(old.dtype), old)


def _values(operand: Handle) -> np.ndarray:
    dtype = operand.dtype
    return formats.decode(operand.lanes, dtype, operand.size) if dtype.name in formats.ENCODED else operand.lanes


def _rounded(values: np.ndarray, dtype: tl.dtype, shape: Shape) -> Handle:
    if values.dtype is not _SINGLE or dtype is not tl.float32:
        values = formats.encode(values, dtype, math.prod(shape))
    return Handle(values, dtype, shape)


def _whole(lanes: np.ndarray, shape: Shape) -> np.ndarray:
    return expanded(lanes, (len(lanes), *shape))


# Those that move lanes about.


class Shapes:
    def spread(self, operand: Handle, shape: Shape, lift: tuple[Any, ...], size: int) -> Handle:
        """A broadcast that is known to be valid: `lift` adds the missing axes."""
        make_room(size)
        return Handle(operand.lanes[lift], operand.dtype, shape)

    def create_make_range(self, _type: Any, start: int, stop: int) -> Handle:
        return Handle(np.arange(start, stop, dtype=np.int32)[None], tl.int32, (stop - start,))

    def create_splat(self, block: tl.block_type, operand: Handle) -> Handle:
        return _fitted(self.create_unsplat(operand), _shape(block.shape))

    def create_unsplat(self, operand: Handle) -> Handle:
        return Handle(operand.lanes.reshape(len(operand.lanes)), operand.dtype, ())

    def create_broadcast(self, operand: Handle, shape: Any) -> Handle:
        return _fitted(operand, _shape(shape))

    def create_expand_dims(self, operand: Handle, axis: int) -> Handle:
        shape = (*operand.shape[:axis], 1, *operand.shape[axis:])
        return Handle(operand.lanes[(*[slice(None)] * (axis + 1), None)], operand.dtype, shape)

    def create_reshape(self, operand: Handle, shape: Any, _reorder: bool) -> Handle:
        return Handle(operand.full.reshape(len(operand.lanes), *_shape(shape)), operand.dtype, _shape(shape))

    def create_trans(self, operand: Handle, order: Any) -> Handle:
        axes = _shape(order)
        lanes = operand.lanes.transpose(0, *(axis + 1 for axis in axes))
        return Handle(lanes, operand.dtype, tuple(operand.shape[axis] for axis in axes))

    def create_join(self, left: Handle, right: Handle) -> Handle:
        make_room(2 * left.size)
        lanes = np.stack(np.broadcast_arrays(left.lanes, right.lanes), axis=-1)
        return Handle(lanes, memory.either(left.dtype, right.dtype), (*left.shape, 2))

    def create_split(self, operand: Handle) -> tuple[Handle, ...]:
        return tuple(Handle(operand.lanes[..., side], operand.dtype, operand.shape[:-1]) for side in (0, -1))

    def create_cat(self, left: Handle, right: Handle) -> Handle:
        make_room(left.size + right.size)
        width = max(len(left.lanes), len(right.lanes))
        lanes = np.concatenate([expanded(part.lanes, (width, *part.shape)) for part in (left, right)], axis=1)
        return Handle(lanes, memory.either(left.dtype, right.dtype), lanes.shape[1:])

    def create_gather(self, source: Handle, indices: Handle, axis: int) -> Handle:
        make_room(indices.size)
        return Handle(np.take_along_axis(source.full, indices.full, axis + 1), source.dtype, indices.shape)


# Its other instructions.


class Builder(Accesses, Shapes, InterpreterBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.options: Any = dataclasses.replace(
            self.options, sanitize_overflow=False, allowed_dot_input_precisions=_DOT_PRECISIONS
        )
        self.codegen_fns["convert_custom_types"] = self._unsupported_float8
        for dtype in (*_INTEGERS, tl.int1, tl.float16, tl.float32, tl.float64):
            setattr(self, f"get_{dtype.name}", functools.partial(self.get_constant, dtype))

    def _unsupported_float8(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("float8e4b15")

    def create_get_program_id(self, axis: int) -> Handle:
        if device.batch is not None:
            return Handle(device.batch.index(axis), tl.int32, ())
        return self.get_constant(tl.int32, device.program.index[axis])

    def create_get_num_programs(self, axis: int) -> Handle:
        return self.get_constant(tl.int32, device.grid[axis])

    def get_constant(self, dtype: tl.dtype, value: float) -> Handle:
        return Handle(np.array([value], formats.storage(dtype)), dtype, ())

    def get_literal(self, value: float) -> Handle:
        return as_tensor(value).handle

    def get_bf16(self, value: float) -> Handle:
        return _rounded(np.array([value], np.float32), tl.bfloat16, ())

    def get_null_value(self, dtype: tl.dtype) -> Handle:
        return self.get_constant(dtype.scalar, 0)

    def get_all_ones_value(self, dtype: tl.dtype) -> Handle:
        return Handle(~self.get_null_value(dtype).lanes, dtype.scalar, ())

    def cast_impl(self, source: Handle, target: tl.dtype) -> Handle:
        return _rounded(_values(source), target.scalar, source.shape)

    def create_fp_to_fp(self, source: Handle, target: tl.dtype, rounding: Any) -> Handle:
        toward_zero = rounding is not None and rounding.name == "RTZ"
        lanes = formats.encode(_values(source), target.scalar, source.size, toward_zero=toward_zero)
        return Handle(lanes, target.scalar, source.shape)

    def create_bitcast(self, source: Handle, target: tl.dtype) -> Handle:
        dtype = target.scalar
        if dtype.is_ptr():
            owned = memory.owned(dtype, memory.buffers_of(source.dtype), getattr(source.dtype, "grain", 1))
            return Handle(source.lanes.astype(formats.ADDRESS, copy=False), owned, source.shape)
        return Handle(source.lanes.view(formats.storage(dtype)), dtype, source.shape)

    create_int_to_ptr = create_ptr_to_int = create_bitcast

    def unary_op(self, operand: Handle, operation: Callable[..., np.ndarray]) -> Handle:
        return _rounded(operation(_values(operand)), operand.dtype, operand.shape)

    def binary_op(self, left: Handle, right: Handle, operation: Callable[..., np.ndarray]) -> Handle:
        if left.shape != right.shape:
            raise ValueError(f"an operation on blocks of {left.shape} and {right.shape}")
        a, b = _values(left), _values(right)
        if a.dtype.kind == "b":  # one-bit arithmetic wraps: 1 + 1 is 0
            return _rounded(operation(a.view(np.uint8), b.view(np.uint8)) & 1, tl.int1, left.shape)
        if a.dtype.char == "e" and operation in _ROUNDED_ONCE:
            a, b = formats.converted(a, _SINGLE), formats.converted(b, _SINGLE)
        result = operation(a, b)
        return _rounded(result, tl.int1 if result.dtype.kind == "b" else left.dtype, left.shape)

    def create_idiv(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, formats.quotient)

    def create_minnumf(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, np.fmax)

    def create_clampf(self, operand: Handle, low: Handle, high: Handle, nans: Any) -> Handle:
        larger, smaller = (np.fmax, np.fmin) if nans.name == "NONE" else (np.maximum, np.minimum)
        low, high = _fitted(low, operand.shape), _fitted(high, operand.shape)
        return self.binary_op(self.binary_op(operand, low, larger), high, smaller)

    def create_ashr(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, lambda a, b: a.view(f"i{a.itemsize}") >> b.view(f"i{b.itemsize}"))

    def create_lshr(self, left: Handle, right: Handle) -> Handle:
        return self.binary_op(left, right, lambda a, b: a.view(f"u{a.itemsize}") >> b.view(f"u{b.itemsize}"))

    def create_umulhi(self, left: Handle, right: Handle) -> Handle:
        unsigned = f"u{left.lanes.itemsize}"
        product = formats.high_product(left.lanes.view(unsigned), right.lanes.view(unsigned))
        return _rounded(product, left.dtype, left.shape)

    def create_fma(self, x: Handle, y: Handle, z: Handle) -> Handle:
        x, y = _fitted(x, z.shape), _fitted(y, z.shape)
        return _rounded(formats.fma(_values(x), _values(y), _values(z)), z.dtype, z.shape)

    def create_fabs(self, operand: Handle) -> Handle:
        bits = operand.lanes.view(f"u{operand.lanes.itemsize}")
        return Handle((bits & (np.iinfo(bits.dtype).max >> 1)).view(operand.lanes.dtype), operand.dtype, operand.shape)

    def create_rsqrt(self, operand: Handle) -> Handle:
        return self.unary_op(operand, lambda values: 1 / np.sqrt(values))

    def create_erf(self, operand: Handle) -> Handle:
        return self.unary_op(operand, lambda values: formats.from_torch("erf")(_whole(values, operand.shape)))

    def create_select(self, condition: Handle, left: Handle, right: Handle) -> Handle:
        # Compiled integers have no sign, and Triton's atomic_min relies on that to choose between two kinds.
        chosen = np.where(_fitted(condition, left.shape).lanes, left.lanes, right.lanes.view(left.lanes.dtype))
        return Handle(chosen, memory.either(left.dtype, right.dtype), left.shape)

    def create_histogram(self, operand: Handle, bins: int, mask: Handle | None) -> Handle:
        make_room(bins)
        values, live = np.broadcast_arrays(operand.full, True if mask is None else mask.lanes)
        counted = (values >= 0) & (values < bins) & live
        cells = (values.astype(np.int64) + bins * np.arange(len(values))[:, None])[counted]
        return _rounded(np.bincount(cells, minlength=bins * len(values)).reshape(-1, bins), tl.int32, (bins,))

    def create_dot(self, a: Handle, b: Handle, total: Handle, precision: Any, *_: Any) -> Handle:
        make_room(total.size)
        left, right = _values(a), _values(b)
        if a.dtype.is_fp32() and precision.name == "TF32":
            device.tf32 = True
            left, right = formats.truncate_to_tf32(left), formats.truncate_to_tf32(right)
        device.ticks += total.size * a.shape[-1] // meter.PRODUCTS_PER_TICK
        device.ticks += meter.DOT + (a.size + b.size) * meter.ELEMENT
        # Sums of int8 products are exact in float64, which has a fast matmul.
        working = _SINGLE if total.dtype.name in ("fp16", "fp32") else _DOUBLE
        product = _matrices(left, a.shape, working) @ _matrices(right, b.shape, working)
        if total.dtype.is_int():
            product = product.astype(np.int64)
        in_place = len(product) >= len(total.lanes) and product.dtype == total.lanes.dtype
        return _rounded(np.add(product, total.lanes, out=product if in_place else None), total.dtype, total.shape)

    def create_dot_scaled(self, *operands: Any) -> Handle:
        """Triton's own, in the releases that have one."""
        alone()
        result = super().create_dot_scaled(*operands)
        return of_one(result.data, result.dtype, result.data.shape)

    def create_extern_elementwise(
        self, _library: str, _path: str, symbol: str, operands: Sequence[Handle], result: tl.dtype, *_: Any
    ) -> Handle:
        shape = operands[0].shape
        device.ticks += operands[0].size * meter.SPECIAL_ELEMENT
        arrays = (_fitted(operand, shape).full for operand in operands)
        return _rounded(libdevice.function(symbol)(*arrays), result.scalar, shape)

    def create_inline_asm(self, text: str, constraints: str, operands: Any, types: Any, _pure: bool, pack: int) -> Any:
        return SimpleNamespace(get_result=assembly.run(text, constraints, operands, types, pack).__getitem__)


def _matrices(values: np.ndarray, shape: Shape, working: np.dtype) -> np.ndarray:
    """In one layout, since the order of a matmul's sums depends on it."""
    return np.ascontiguousarray(_whole(formats.converted(values, working), shape))


# Triton's own type checker and promotion rules, driving our builder.


class Semantic(TritonSemantic):
    """Shortcuts for the steps that most operations begin with, which Triton spends building type objects."""

    def to_tensor(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        x = plain(x)
        if isinstance(x, (int, float)):
            return wrap(type(as_tensor(x)), self.builder.get_literal(x))
        return x if isinstance(x, tl.tensor) else super().to_tensor(x, *args, **kwargs)

    def broadcast_impl_value(self, lhs: tl.tensor, rhs: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
        if not lhs.type.is_block() and not rhs.type.is_block():
            return lhs, rhs
        left, right = lhs.handle.shape, rhs.handle.shape
        shape = left if left == right or not right else np.broadcast_shapes(left, right)
        return self._spread(lhs, shape), self._spread(rhs, shape)

    def _spread(self, value: tl.tensor, shape: Shape) -> tl.tensor:
        held = value.handle
        if held.shape == shape:
            return value
        spread = self.builder.spread(held, shape, lift(held.shape, shape), math.prod(shape))
        return wrap(kind_of(held.dtype, shape), spread)


def lift(shape: Shape, to: Shape) -> tuple[Any, ...]:
    """The index that gives lanes of `shape` the rank of those of `to`."""
    return (slice(None), *[None] * (len(to) - len(shape)))


semantic = Semantic(Builder())
