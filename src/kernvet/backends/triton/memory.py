"""Loads, stores and atomics. Each is checked against its bounds before it touches memory."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends import meter
from kernvet.backends.triton import formats, promises
from kernvet.backends.triton.device import alone, device, source_line, source_spans
from kernvet.backends.triton.values import Handle, Shape, expanded, of_one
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
    _windows: dict[np.dtype, np.ndarray] = field(default_factory=dict, compare=False)

    def window(self, dtype: np.dtype) -> np.ndarray:
        """All of it, as elements of `dtype`."""
        if dtype not in self._windows:
            size = (self.end - self.start) // dtype.itemsize
            self._windows[dtype] = array_at(self.start, size, dtype, dtype.itemsize)
        return self._windows[dtype]


def array_at(start: int, size: int, dtype: np.dtype, stride: int) -> np.ndarray:
    layout = {"version": 3, "data": (start, False), "shape": (size,), "strides": (stride,), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def owned(dtype: tl.pointer_type, buffers: tuple[Buffer, ...], grain: int = 1) -> tl.pointer_type:
    """A copy of a pointer type, confined to `buffers`; with none, the pointer was made from an integer.

    Each address is known to be a multiple of the largest power of two that divides both `grain` and an element's size.
    """
    copy = object.__new__(type(dtype))
    vars(copy).update(
        vars(dtype), buffers=buffers, grain=math.gcd(grain, dtype.element_ty.primitive_bitwidth // 8 or 1)
    )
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
    # A pointer made from an integer may lead to any tensor, argument or not: all we can ask is that it is memory.
    strays = _outside(addresses, width, [(buffer.start, buffer.end) for buffer in buffers] or mapped_memory())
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


def advance(step: int, addresses: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """By elements of `step` bytes. A negative offset wraps, and so does the sum."""
    distances = offsets.astype(formats.ADDRESS)
    distances *= step
    return np.add(addresses, distances, out=distances if distances.shape == addresses.shape else None)


def width_of(dtype: tl.pointer_type) -> int:
    return formats.storage(dtype.element_ty).itemsize


def load(pointers: Handle, mask: Handle | None, other: np.ndarray | None, *, volatile: bool = False) -> Handle:
    """Lanes that are masked off take `other`, or zero."""
    if device.program.false_hint:
        pointers, mask = promises.as_compiled("load", pointers, mask)
    dtype, reach = pointers.dtype.element_ty, locate(pointers, mask)
    if reach is None:
        return _load_alone(pointers, _data(mask), other, volatile)
    if reach.buffer is None:
        return Handle(_filling(other, pointers), dtype, pointers.shape)
    if (batch := device.batch) is not None:
        if batch.ledger.follows(reach.buffer):
            batch.ledger.loading(reach.buffer, reach.window, reach.active(reach.places), reach.programs())
        if device.loops:
            batch.trail = batch.trail + _footprint(pointers.lanes, reach.mask)
    found = reach.window.take(reach.places, mode="clip")
    if reach.mask is not None:
        found = np.where(reach.mask, found, _filling(other, pointers))
    return Handle(found, dtype, pointers.shape)


def store(pointers: Handle, values: Handle, mask: Handle | None) -> None:
    if device.program.false_hint:
        pointers, mask = promises.as_compiled("store", pointers, mask)
    reach = locate(pointers, mask)
    if device.stored is not None:
        _count(pointers)
    if reach is None:
        live = _unless_full(_data(mask))
        _write(*_open("store", pointers, live), _lanes(values.data, pointers, live))
    elif reach.buffer is not None:
        places: Any = reach.active(reach.places)
        if device.batch is not None:
            places = device.batch.ledger.storing(reach.buffer, reach.window, places, reach.programs())
        reach.window[places] = reach.active(values.lanes)
        device.writes += 1


def _count(pointers: Handle) -> None:
    buffers, width = buffers_of(pointers.dtype), width_of(pointers.dtype)
    device.stored.update(dict.fromkeys(buffers, pointers.size * width))
    device.stored = device.stored if buffers else None


def _filling(other: np.ndarray | None, pointers: Handle) -> np.ndarray:
    storage, rank = formats.storage(pointers.dtype.element_ty), 1 + len(pointers.shape)
    return np.zeros((1,) * rank, storage) if other is None else other.astype(storage, copy=False)


def _footprint(addresses: np.ndarray, mask: Mask) -> np.ndarray:
    """A hash of the lowest address that each program reads, and 0 if it reads none."""
    none = np.iinfo(formats.ADDRESS).max
    active = addresses if mask is None else np.where(mask, addresses, none)
    low = active.reshape(len(active), -1).min(axis=1)
    return low * (low + 1)


# Most accesses are unwatched, and to aligned elements of one argument. Those are made for all programs at once.


@dataclass(slots=True)
class Reach:
    """The elements of an access. Without a buffer, every lane is masked off."""

    shape: Shape  # with the programs' axis
    counts: Any  # of the active lanes: one number for all programs, or one for each
    mask: Mask
    buffer: Buffer | None
    window: np.ndarray
    places: np.ndarray  # in the window, where the mask holds

    def active(self, lanes: np.ndarray) -> np.ndarray:
        """Program after program, and lane after lane."""
        whole = expanded(lanes, self.shape)
        if self.mask is None:
            return whole.reshape(-1)
        self.mask = expanded(self.mask, self.shape)
        return whole[self.mask]

    def programs(self) -> np.ndarray:
        """The number of the program that each active lane belongs to."""
        return device.batch.numbers.repeat(self.counts)


def locate(pointers: Handle, mask: Handle | None) -> Reach | None:
    """Checks and charges an access. None if it must be made the long way, which also words the faults."""
    batch, size = device.batch, pointers.size
    if device.watch is not None or (device.loops and batch is None):
        return None
    live, counts = (None, size) if mask is None else _census(mask, size)
    shape = (1 if batch is None else batch.width, *pointers.shape)
    if type(counts) is int and not counts:
        reach = Reach(shape, counts, live, None, pointers.lanes, pointers.lanes)
    elif found := _elements(pointers, live):
        reach = Reach(shape, counts, live, *found)
    else:
        alone()
        return None
    device.ticks += meter.ACCESS + size * meter.ELEMENT
    if type(counts) is int:
        device.ticks += counts * meter.ACCESSED_ELEMENT
    else:
        batch.charge(counts * meter.ACCESSED_ELEMENT)
    return reach


def _census(mask: Handle, size: int) -> tuple[Mask, Any]:
    """The mask unless it is full, and how many lanes it leaves active."""
    lanes = mask.lanes
    total, copies = int(np.count_nonzero(lanes)), size * len(lanes) // lanes.size
    if total == lanes.size:
        return None, size
    if len(lanes) == 1 or not total:
        return lanes, total * copies
    each = np.add.reduce(lanes.reshape(len(lanes), -1).view(np.uint8), axis=1, dtype=np.uint32)
    return lanes, each.astype(np.int64) * copies


def _elements(pointers: Handle, mask: Mask) -> tuple[Buffer, np.ndarray, np.ndarray] | None:
    buffers, storage = buffers_of(pointers.dtype), formats.storage(pointers.dtype.element_ty)
    if len(buffers) != 1:
        return None
    buffer, width = buffers[0], storage.itemsize
    last = buffer.end - buffer.start - width
    if last < 0 or buffer.start % width or (pointers.dtype.grain < width and np.count_nonzero(pointers.lanes % width)):
        return None
    offsets = pointers.lanes - np.uint64(buffer.start)  # those below the start wrap, and so lie beyond the end
    if offsets.item(offsets.argmax()) > last and (mask is None or np.count_nonzero((offsets > last) & mask)):
        return None
    offsets >>= width.bit_length() - 1
    return buffer, buffer.window(storage), offsets.view(np.int64)


# The long way, for one program.


def _data(mask: Handle | None) -> Mask:
    return None if mask is None else mask.data


def _load_alone(pointers: Handle, mask: Mask, other: np.ndarray | None, volatile: bool) -> Handle:
    mask = _unless_full(mask)
    try:
        window, offsets = _open("load", pointers, mask, volatile=volatile)
    except OutOfBounds:
        if device.compiled is None or not device.compiled.drops(*source_spans()):
            raise
        return Handle(_filling(None, pointers), pointers.dtype.element_ty, pointers.shape)
    found = window[offsets] if device.warps is None else device.warps.seen(window[offsets])
    if mask is None:
        return of_one(found, pointers.dtype.element_ty, pointers.shape)
    result = np.empty(mask.shape, window.dtype)
    result[...] = 0 if other is None else other[0]
    result[mask] = found
    return of_one(result, pointers.dtype.element_ty, pointers.shape)


def atomic(pointers: Handle, mask: Mask, update: Callable[..., np.ndarray], *operands: np.ndarray) -> np.ndarray:
    """Replace each element by `update(element, *operands)`, lane after lane, and return what each lane found."""
    alone()
    mask = np.ones(pointers.shape or 1, bool) if mask is None else mask
    window, offsets = _open("atomic", pointers, mask)
    operands = tuple(_lanes(operand, pointers, mask) for operand in operands)
    device.float_atomics |= pointers.dtype.element_ty.is_floating() and math.prod(device.grid) > 1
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


def _lanes(values: np.ndarray, pointers: Handle, mask: Mask) -> np.ndarray:
    values = expanded(values, pointers.shape or (1,))
    return values if mask is None else values[mask]


def _open(kind: str, pointers: Handle, mask: Mask, *, volatile: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """An array with an element at every byte of the range accessed, and the active lanes' places in it."""
    dtype = formats.storage(pointers.dtype.element_ty)
    addresses = (pointers.data if mask is None else pointers.data[mask]).view(np.int64)
    device.ticks += meter.ACCESS + pointers.size * meter.ELEMENT + addresses.size * meter.ACCESSED_ELEMENT
    if device.warps is not None:
        device.warps.opening(kind, pointers.shape, mask, dtype.itemsize)
    if not addresses.size:
        return np.empty(0, dtype), addresses
    low, high = check(kind, pointers.dtype, addresses, dtype.itemsize)
    if device.watch is not None:
        device.watch.entering("poll" if volatile else kind, addresses, (low, high), dtype.itemsize)
    if kind != "store":
        device.program.trail += hash((low, high)) | 1
    return array_at(low, high - low + 1, dtype, 1), addresses - low


def _write(window: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
    if device.watch is not None and offsets.size:
        device.watch.writing(window, offsets, values)
    # A failed attempt on a lock rewrites what was there. It matters only while some program may be waiting.
    if not device.loops or window[offsets].tobytes() != values.tobytes():
        device.writes += 1
    window[offsets] = values
