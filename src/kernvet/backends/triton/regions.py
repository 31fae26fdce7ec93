"""The memory that a launch was given, as arrays that can be saved, compared and put back."""

import functools
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends.triton import memory


class Region:
    """A storage, or several that overlap. Its cells are as wide as the narrowest elements of the arguments in it."""

    def __init__(self, arguments: list[tuple[memory.Buffer, int]]) -> None:
        self._arguments = arguments
        self.names = [buffer.name for buffer, _ in arguments]
        self.start, self.end = min(b.start for b, _ in arguments), max(b.end for b, _ in arguments)
        self.shift = min(width for _, width in arguments).bit_length() - 1
        self.initial: np.ndarray | None = None  # its bytes before the launch, once the launch has written to it

    @functools.cached_property
    def bytes(self) -> np.ndarray:
        return memory.array_at(self.start, self.end - self.start, np.dtype(np.uint8), 1)

    def save(self) -> None:
        if self.initial is None:
            self.initial = self.bytes.copy()

    def cells(self, addresses: np.ndarray, width: int) -> np.ndarray:
        """The cells that elements of `width` bytes cover."""
        first = (addresses - self.start) >> self.shift
        each = width >> self.shift
        return first if each <= 1 else (first[:, None] + np.arange(each)).ravel()

    def blank(self) -> np.ndarray:
        """A zero for each cell. Fresh pages cost nothing until touched, and a launch may touch few of them."""
        cells = ((self.end - self.start) >> self.shift) + 1
        return np.frombuffer(mmap.mmap(-1, 8 * cells, mmap.MAP_PRIVATE), np.int64)

    def element(self, address: int) -> str:
        """Of arguments that share the storage, the one that starts closest below the address is named."""
        buffer, width = min(self._arguments, key=lambda a: (a[0].origin > address, abs(address - a[0].origin)))
        return f"element {(address - buffer.origin) // width} of {buffer.name}"


Memory = dict[Region, np.ndarray]  # what a run left. A region that it lacks is as it was before the launch


def written(regions: list[Region]) -> Memory:
    return {region: region.bytes.copy() for region in regions if region.initial is not None}


def restore(regions: list[Region], left: Memory) -> None:
    for region in regions:
        if region.initial is not None:
            region.bytes[:] = left.get(region, region.initial)


def difference(regions: list[Region], one: Memory, other: Memory) -> str | None:
    for region in regions:
        if region.initial is not None:
            unequal = one.get(region, region.initial) != other.get(region, region.initial)
            if unequal.any():
                return f"{region.element(region.start + int(unequal.argmax()))} ends with another value"
    return None


def regions_of(values: dict[str, Any]) -> list[Region]:
    groups: list[list[tuple[memory.Buffer, int]]] = []
    for buffer, width in sorted(_arguments(tuple(values.values())), key=lambda argument: argument[0].start):
        if groups and buffer.start < max(earlier.end for earlier, _ in groups[-1]):
            groups[-1].append((buffer, width))
        elif buffer.end > buffer.start:
            groups.append([(buffer, width)])
    return [Region(group) for group in groups]


def buffers_in(values: dict[str, Any]) -> list[memory.Buffer]:
    return [buffer for buffer, _ in _arguments(tuple(values.values())) if buffer.end > buffer.start]


def _arguments(value: Any) -> Iterator[tuple[memory.Buffer, int]]:
    if isinstance(value, tuple):
        for item in value:
            yield from _arguments(item)
    elif isinstance(value, (tl.tensor, tl.core.tensor_descriptor_base)):
        dtype = getattr(value.handle, "base", value.handle).dtype
        for buffer in memory.buffers_of(dtype):
            yield buffer, memory.width_of(dtype)


def split(
    regions: list[Region], addresses: np.ndarray, span: tuple[int, int], width: int
) -> list[tuple[Region, np.ndarray]]:
    """The addresses that lie in each region. Those of a pointer made from an integer may lie in none."""
    for region in regions:
        if region.start <= span[0] and span[1] + width <= region.end:
            return [(region, addresses)]
    parts = ((r, addresses[(addresses >= r.start) & (addresses <= r.end - width)]) for r in regions)
    return [(region, inside) for region, inside in parts if inside.size]


def all_inside(parts: list[tuple[Region, np.ndarray]], addresses: np.ndarray) -> bool:
    return sum(inside.size for _, inside in parts) == addresses.size
