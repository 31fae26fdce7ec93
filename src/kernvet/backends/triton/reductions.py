"""Reductions and scans. A combining function runs on whole blocks, a logarithmic number of times.

The first axis of every array here is the program's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language import standard

from kernvet.backends import meter
from kernvet.backends.triton import formats
from kernvet.backends.triton.builder import lift
from kernvet.backends.triton.device import agreed, device, make_room
from kernvet.backends.triton.values import Divergent, as_tensor, expanded, tensor

Arrays = list[np.ndarray]

_UFUNCS = {
    standard._sum_combine: np.add,
    standard._prod_combine: np.multiply,
    standard._elementwise_max: np.fmax,
    standard._elementwise_min: np.fmin,
    standard._xor_combine: np.bitwise_xor,
    standard._or_combine: np.bitwise_or,
}
_SEARCHES: dict[Any, Callable[..., Any]] = {
    standard._argmax_combine_tie_break_left: np.argmax,
    standard._argmax_combine_tie_break_fast: np.argmax,
    standard._argmin_combine_tie_break_left: np.argmin,
    standard._argmin_combine_tie_break_fast: np.argmin,
}
# Narrower types go the general way, which rounds and wraps at every step as the GPU does.
_NATIVE = frozenset({"fp32", "fp64", "int32", "int64", "uint32", "uint64"})


def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    if isinstance(input, tl.tensor):
        return reduce((input,), axis, combine_fn, keep_dims)[0]
    arrays, dtypes = _rows(input, axis), [x.handle.dtype for x in input]
    if combine_fn in _UFUNCS and dtypes[0].name in _NATIVE:
        arrays = [_UFUNCS[combine_fn].reduce(arrays[0], axis=-1, dtype=arrays[0].dtype, keepdims=True)]
    elif combine_fn in _SEARCHES and not _has_nan(values := formats.decode(arrays[0], dtypes[0], arrays[0][0].size)):
        best = _SEARCHES[combine_fn](values, axis=-1, keepdims=True)
        arrays = [np.take_along_axis(array, best, axis=-1) for array in arrays]
    while arrays[0].shape[-1] > 1:
        arrays = _combine(combine_fn, [a[..., ::2] for a in arrays], [a[..., 1::2] for a in arrays], dtypes)
    shape = _reduced_shape(input[0].handle.shape, axis, keep_dims)
    return tuple([tensor(a.reshape(-1, *shape), t, shape) for a, t in zip(arrays, dtypes, strict=True)])


def _has_nan(values: np.ndarray) -> bool:
    return bool(agreed(np.isnan(values).reshape(len(values), -1).any(axis=1)))


def reduce_with_indices(input: tl.tensor, axis: int, combine_fn: Any, keep_dims: bool = False) -> Any:
    shape = input.handle.shape
    indices = np.indices(shape, np.int32, sparse=True)[axis][None]
    return reduce((input, tensor(indices, tl.int32, shape)), axis, combine_fn, keep_dims)


def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    if isinstance(input, tl.tensor):
        return associative_scan((input,), axis, combine_fn, reverse)[0]
    direction = -1 if reverse else 1
    arrays, dtypes = [a[..., ::direction] for a in _rows(input, axis)], [x.handle.dtype for x in input]
    if combine_fn is standard._sum_combine and dtypes[0].name in _NATIVE:
        # Summed one by one in float32, a long row would lose more than the GPU's tree does.
        working = np.float64 if dtypes[0].is_floating() else arrays[0].dtype
        arrays = [np.cumsum(arrays[0], axis=-1, dtype=working).astype(arrays[0].dtype)]
    else:
        arrays = _scan(combine_fn, arrays, dtypes)
    shape = input[0].handle.shape
    scanned = (np.moveaxis(a[..., ::direction], -1, 1 + axis % len(shape)) for a in arrays)
    return tuple(tensor(a, t, shape) for a, t in zip(scanned, dtypes, strict=True))


def map_elementwise(scalar_fn: Any, *operands: tl.tensor, pack: int = 1) -> Any:
    if pack != 1:
        raise NotImplementedError("map_elementwise with pack above 1")
    held = [x.handle for x in operands]
    shape, width = np.broadcast_shapes(*(x.shape for x in held)), max(len(x.lanes) for x in held)
    make_room(math.prod(shape))
    arrays = [expanded(x.lanes[lift(x.shape, shape)], (width, *shape)) for x in held]
    blocks = tuple(tensor(*result, shape) for result in _lanewise(scalar_fn, arrays, [x.dtype for x in held]))
    return blocks if len(blocks) > 1 else blocks[0]


def _rows(inputs: Sequence[tl.tensor], axis: int | None) -> Arrays:
    """Each input with `axis` last and contiguous, which is also where numpy sums pairwise."""
    held, shape = [x.handle for x in inputs], inputs[0].handle.shape
    if not shape or any(x.shape != shape for x in held):
        raise ValueError("the inputs of a reduction or scan must be blocks of one shape")
    device.ticks += len(held) * held[0].size * meter.ELEMENT
    width = max([len(x.lanes) for x in held])
    arrays = [expanded(x.lanes, (width, *shape)) for x in held]
    if axis is None:
        return [np.ascontiguousarray(array).reshape(width, -1) for array in arrays]
    axes = list(range(1, 1 + len(shape)))
    axes.append(axes.pop(axis))
    return [np.ascontiguousarray(array.transpose(0, *axes)) for array in arrays]


def _reduced_shape(shape: tuple[int, ...], axis: int | None, keep_dims: bool) -> tuple[int, ...]:
    gone = range(len(shape)) if axis is None else [axis % len(shape)]
    return tuple(1 if i in gone else size for i, size in enumerate(shape) if keep_dims or i not in gone)


def _scan(combine_fn: Any, arrays: Arrays, dtypes: list[tl.dtype]) -> Arrays:
    """Scan the two halves of ever longer runs: the first half's total is combined into all of the second."""
    shape, half = arrays[0].shape, 1
    arrays = [array.copy() for array in arrays]
    while half < shape[-1]:
        runs = [array.reshape(shape[0], -1, 2, half) for array in arrays]
        seconds = [run[:, :, 1] for run in runs]
        totals = [np.broadcast_to(run[:, :, 0, -1:], seconds[0].shape) for run in runs]
        results = _combine(combine_fn, totals, [second.copy() for second in seconds], dtypes)
        for second, result in zip(seconds, results, strict=True):
            second[...] = result
        half *= 2
    return arrays


def _combine(combine_fn: Any, left: Arrays, right: Arrays, dtypes: list[tl.dtype]) -> Arrays:
    results = _lanewise(combine_fn, left + right, dtypes + dtypes)
    if [dtype for _, dtype in results] != dtypes:
        raise TypeError("a combining function must return the types that it takes")
    return [array for array, _ in results]


def _lanewise(function: Any, arrays: Arrays, dtypes: list[tl.dtype]) -> list[tuple[np.ndarray, tl.dtype]]:
    """Apply a function of scalars to every lane: to all at once, unless it branches on them."""
    shape, width, size = arrays[0].shape, len(arrays[0]), arrays[0][0].size
    lanes = [(array.reshape(width, size), dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    device.ticks += meter.CHECKED_OP
    try:
        results = _tensors(function(*(tensor(array, dtype, (size,)) for array, dtype in lanes)))
        return [(_columns([x], width, size).reshape(shape), x.dtype) for x in results]
    except Divergent:
        rows = []
    for i in range(size):
        device.ticks += meter.QUICK_OP * len(lanes)
        device.budget.check()
        rows.append(_tensors(function(*(tensor(array[:, i], dtype) for array, dtype in lanes))))
    return [(_columns(column, width, 1).reshape(shape), column[0].dtype) for column in zip(*rows, strict=True)]


def _columns(results: Sequence[tl.tensor], width: int, size: int) -> np.ndarray:
    """Side by side, each with `size` lanes."""
    parts = [expanded(x.handle.lanes[lift(x.handle.shape, (size,))], (width, size)) for x in results]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _tensors(results: Any) -> list[tl.tensor]:
    return [as_tensor(x) for x in (results if isinstance(results, tuple) else (results,))]
