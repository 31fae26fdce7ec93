"""Which memory a pointer may touch.

A pointer's handle carries a type object of its own, which survives offsets, broadcasts and reshapes. The buffers
that the pointer may have come from ride on that object.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import triton.language as tl

from kernvet.runtime.interpreter.device import device, source_line
from kernvet.runtime.stops import NotEmulated, OutOfBounds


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
