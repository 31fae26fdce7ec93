"""Loads, stores and atomics. Each is checked against its bounds before it touches memory."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from kernvet.backends.triton import formats, meter
from kernvet.backends.triton.device import device, source_line
from kernvet.core.aborts import NotEmulated, OutOfBounds

Mask = np.ndarray | None


# Which memory a pointer may touch.
#
# A pointer's handle carries a type object of its own, which survives offsets, broadcasts and reshapes. The buffers
# that the pointer may have come from ride on that object.


@dataclass(frozen=True)
class Buffer:
    """The storage behind an argument."""

    name: str
    start: int
    end: int
    origin: int  # the address that the kernel was given, which for a view lies past `start`


def owned(dtype: tl.pointer_type, buffers: tuple[Buffer, ...]) -> tl.pointer_type:
    """A copy of a pointer type, confined to `buffers`; with none, the pointer was made from an integer."""
    copy = object.__new__(type(dtype))
    vars(copy).update(vars(dtype), buffers=buffers)
    return copy


def buffers_of(dtype: tl.pointer_type) -> tuple[Buffer, ...]:
    return getattr(dtype, "buffers", ())


def either(first: tl.dtype, second: tl.dtype) -> tl.dtype:
    """The type of a value whose lanes are drawn from two others."""
    if not first.is_ptr() or first is second:
        return first
    ours, theirs = buffers_of(first), buffers_of(second)
    return owned(first, tuple(dict.fromkeys(ours + theirs)) if ours and theirs else ())


def check(kind: str, dtype: tl.pointer_type, addresses: np.ndarray, width: int) -> tuple[int, int]:
    """The lowest and highest of `addresses` (int64, not empty), once all are known to be in bounds."""
    low, high = int(addresses.min()), int(addresses.max())
    buffers = buffers_of(dtype)
    for buffer in buffers:
        if buffer.start <= low and high + width <= buffer.end:
            return low, high
    if buffers:
        strays = _outside(addresses, width, [(buffer.start, buffer.end) for buffer in buffers])
    else:
        strays = _unmapped(addresses, width)
    if strays.size:
        what = _describe(int(strays[0]), width, buffers)
        raise OutOfBounds(f"{kind} out of bounds: {what}, in program {device.program.index} at {source_line()}")
    return low, high


def _outside(addresses: np.ndarray, width: int, spans: list[tuple[int, int]]) -> np.ndarray:
    for start, end in spans:
        addresses = addresses[(addresses < start) | (addresses > end - width)]
        if not addresses.size:
            break
    return addresses


def _unmapped(addresses: np.ndarray, width: int) -> np.ndarray:
    """A pointer made from an integer may lead to any tensor, argument or not: all we can ask is that it is memory."""
    return _outside(addresses, width, mapped_memory())


@functools.cache
def mapped_memory() -> list[tuple[int, int]]:
    """This process's writable memory. Each launch clears the cache."""
    try:
        rows = [line.split()[:2] for line in Path("/proc/self/maps").read_text(errors="replace").splitlines()]
    except OSError as error:
        raise NotEmulated(f"a pointer made from an integer cannot be checked: {error}") from None
    spans = [span.split("-") for span, permissions in rows if permissions.startswith("rw")]
    return [(int(start, 16), int(end, 16)) for start, end in spans]


def _describe(address: int, width: int, buffers: tuple[Buffer, ...]) -> str:
    if not buffers:
        return "a pointer made from an integer leads to no tensor"
    nearest = min(buffers, key=lambda buffer: max(buffer.start - address, address - buffer.end))
    first, last = -((nearest.origin - nearest.start) // width), (nearest.end - nearest.origin) // width - 1
    holds = f"elements {first} to {last}" if last >= first else "no elements"
    return f"element {(address - nearest.origin) // width} of {nearest.name}, which has {holds}"


# The accesses.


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
    device.ticks += offsets.size * meter.ATOMIC_ELEMENT
    for lanes in _rounds(offsets):
        device.ticks += meter.QUICK_OP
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
    device.ticks += meter.ACCESS + pointers.data.size * meter.ELEMENT + addresses.size * meter.ACCESSED_ELEMENT
    if not addresses.size:
        return np.empty(0, dtype), addresses
    low, high = check(kind, pointers.dtype, addresses, dtype.itemsize)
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
