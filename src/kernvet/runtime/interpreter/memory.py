"""Loads, stores and atomics. Each is checked against its bounds before it touches memory."""

import math
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from kernvet.runtime.interpreter import bounds, costs, formats
from kernvet.runtime.interpreter.device import device

Mask = np.ndarray | None


def advance(addresses: np.ndarray, offsets: np.ndarray, dtype: tl.pointer_type) -> np.ndarray:
    step = formats.storage(dtype.element_ty).itemsize
    return (addresses.view(np.int64) + np.multiply(offsets, step, dtype=np.int64, casting="unsafe")).view(np.uint64)


def load(pointers: TensorHandle, mask: Mask, other: np.ndarray | None, *, volatile: bool = False) -> np.ndarray:
    """Lanes that are masked off take `other`, or zero."""
    mask = _unless_full(mask)
    window, offsets = _open("load", pointers, mask, volatile=volatile)
    if mask is None:
        return window[offsets]
    result = np.empty(pointers.data.shape, window.dtype)
    result[...] = 0 if other is None else other
    result[mask] = window[offsets]
    return result


def store(pointers: TensorHandle, values: np.ndarray, mask: Mask) -> None:
    mask = _unless_full(mask)
    window, offsets = _open("store", pointers, mask)
    _write(window, offsets, _lanes(values, pointers, mask))


def atomic(pointers: TensorHandle, mask: Mask, update: Callable[..., np.ndarray], *operands: np.ndarray) -> np.ndarray:
    """Replace each element by `update(element, *operands)`, lane after lane, and return what each lane found."""
    mask = np.ones(pointers.data.shape, bool) if mask is None else mask
    window, offsets = _open("atomic", pointers, mask)
    operands = tuple(_lanes(operand, pointers, mask) for operand in operands)
    device.float_atomics |= pointers.get_element_ty().is_floating() and math.prod(device.grid) > 1
    found = np.empty(offsets.shape, window.dtype)
    device.ticks += offsets.size * costs.ATOMIC_ELEMENT
    for lanes in _rounds(offsets):
        device.ticks += costs.QUICK_OP
        found[lanes] = old = window[offsets[lanes]]
        _write(window, offsets[lanes], update(old, *(operand[lanes] for operand in operands)))
    result = np.zeros(mask.shape, window.dtype)
    result[mask] = found
    return result


def _rounds(offsets: np.ndarray) -> list[np.ndarray]:
    """Split the lanes into groups that hold no address twice: the first visit to each, then the second, and so on."""
    lanes = np.arange(offsets.size)
    if offsets.size < 2 or (offsets[1:] > offsets[:-1]).all():
        return [lanes]
    order = np.argsort(offsets, kind="stable")
    visit = lanes - np.searchsorted(offsets[order], offsets[order])
    return np.split(order[np.argsort(visit, kind="stable")], np.cumsum(np.bincount(visit))[:-1])


def _unless_full(mask: Mask) -> Mask:
    return None if mask is None or mask.all() else mask


def _lanes(values: np.ndarray, pointers: TensorHandle, mask: Mask) -> np.ndarray:
    if values.shape != pointers.data.shape:
        values = np.broadcast_to(values, pointers.data.shape)
    return values if mask is None else values[mask]


def _open(kind: str, pointers: TensorHandle, mask: Mask, *, volatile: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """An array with an element at every byte of the range accessed, and the active lanes' places in it."""
    dtype = formats.storage(pointers.dtype.element_ty)
    addresses = (pointers.data if mask is None else pointers.data[mask]).view(np.int64)
    device.ticks += costs.ACCESS + pointers.data.size * costs.ELEMENT + addresses.size * costs.ACCESSED_ELEMENT
    if not addresses.size:
        return np.empty(0, dtype), addresses
    low, high = bounds.check(kind, pointers.dtype, addresses, dtype.itemsize)
    if device.watch is not None:
        device.watch.entering("poll" if volatile else kind, addresses, (low, high), dtype.itemsize)
    if kind != "store":
        device.program.trail += hash((low, high)) | 1
    layout = {"version": 3, "data": (low, False), "shape": (high - low + 1,), "strides": (1,), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=layout)), addresses - low


def _write(window: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
    if device.watch is not None and offsets.size:
        device.watch.writing(window, offsets, values)
    # A failed attempt on a lock rewrites what was there. It matters only while some program may be waiting.
    if not device.loops or window[offsets].tobytes() != values.tobytes():
        device.writes += 1
    window[offsets] = values
