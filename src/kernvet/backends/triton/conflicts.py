"""Notices when two programs of a launch touch one element, and one of them changes it.

A conflict is only a suspicion: a lock may order the two accesses, or the value may go unused.
"""

import functools
import mmap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from kernvet.backends.triton import formats, memory
from kernvet.backends.triton.device import Index, device, source_line

SYNCHRONISING = ("atomic", "poll")  # a poll is a volatile load, which is meant to meet other programs' writes
MAX_EXAMPLES = 32  # programs kept for each pair of lines; each will hold a thread while it is delayed
_PROGRAM_SHIFT = 32  # a stamp is a program's number above that of an access


# The memory that a launch was given, as arrays that can be saved, compared and put back.


class Region:
    """A storage, or several that overlap. Its cells are as wide as the narrowest elements of the arguments in it."""

    def __init__(self, arguments: list[tuple[memory.Buffer, int]]) -> None:
        self._arguments = arguments
        self.start, self.end = min(b.start for b, _ in arguments), max(b.end for b, _ in arguments)
        self.shift = min(width for _, width in arguments).bit_length() - 1
        self.initial: np.ndarray | None = None  # its bytes before the launch, once the launch has written to it

    @functools.cached_property
    def bytes(self) -> np.ndarray:
        layout = {"version": 3, "data": (self.start, False), "shape": (self.end - self.start,), "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__=layout))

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
        return np.frombuffer(
            mmap.mmap(-1, 8 * (((self.end - self.start) >> self.shift) + 1), mmap.MAP_PRIVATE), np.int64
        )

    def element(self, address: int) -> str:
        """Of arguments that share the storage, the one that starts closest below the address is named."""
        buffer, width = min(self._arguments, key=lambda a: (a[0].origin > address, abs(address - a[0].origin)))
        return f"element {(address - buffer.origin) // width} of {buffer.name}"


def regions_of(values: dict[str, Any]) -> list[Region]:
    groups: list[list[tuple[memory.Buffer, int]]] = []
    for buffer, width in sorted(_arguments(tuple(values.values())), key=lambda argument: argument[0].start):
        if groups and buffer.start < max(earlier.end for earlier, _ in groups[-1]):
            groups[-1].append((buffer, width))
        elif buffer.end > buffer.start:
            groups.append([(buffer, width)])
    return [Region(group) for group in groups]


def _arguments(value: Any) -> Iterator[tuple[memory.Buffer, int]]:
    if isinstance(value, tuple):
        for item in value:
            yield from _arguments(item)
    elif isinstance(value, (tl.tensor, tl.core.tensor_descriptor_base)):
        dtype = getattr(value.handle, "base", value.handle).dtype
        for buffer in memory.buffers_of(dtype):
            yield buffer, formats.storage(dtype.element_ty).itemsize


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


class Access(NamedTuple):
    program: Index
    kind: str
    line: str
    visit: int  # how many accesses the program had made from this line before


class Conflict(NamedTuple):
    first: Access
    second: Access
    element: str


@dataclass
class Suspicion:
    """The conflicts between two lines, by the program that came first."""

    examples: dict[Index, Conflict] = field(default_factory=dict)

    @property
    def example(self) -> Conflict:
        return next(iter(self.examples.values()))


class Visits:
    """Names each access in a way that holds from one run of a launch to the next."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[Index, str]] = Counter()

    def next(self, kind: str) -> Access:
        key = device.program.index, source_line()
        self._counts[key] += 1
        return Access(key[0], kind, key[1], self._counts[key] - 1)


class Tracker:
    """Stamps each cell with its first load, its first store and the first access that changed it."""

    def __init__(self, regions: list[Region]) -> None:
        self.suspicions: dict[tuple[str, ...], Suspicion] = {}
        self.synchronised = False  # whether any program used an atomic or a poll, or was in a `while` loop
        self.escaped = False  # whether any program wrote outside the regions
        self._regions, self._visits = regions, Visits()
        self._stamps: dict[tuple[Region, str], np.ndarray] = {}
        self._accesses: list[Access] = []
        self._programs: dict[Index, int] = {}

    def entering(self, kind: str, addresses: np.ndarray, span: tuple[int, int], width: int) -> None:
        self._accesses.append(self._visits.next(kind))
        self.synchronised |= kind in SYNCHRONISING or bool(device.loops)
        self._span, addresses = span, addresses.ravel()
        parts = split(self._regions, addresses, span, width)
        if kind == "load":
            for region, inside in parts:
                cells = region.cells(inside, width)
                self._compare(region, "change", cells)
                self._stamp(region, "load", cells)
        elif kind != "poll":
            self.escaped |= not all_inside(parts, addresses)
            for region, inside in parts:
                region.save()
                if kind == "store":  # even of the bits that are there: it would undo a later program's change
                    self._stamp(region, "store", region.cells(inside, width))

    def writing(self, window: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
        width, bits = window.itemsize, f"u{window.itemsize}"
        changed = offsets[window[offsets].view(bits) != values.astype(window.dtype, copy=False).view(bits)]
        earlier = ("load", "store") if self._accesses[-1].kind == "atomic" else ("load", "store", "change")
        for region, inside in split(self._regions, changed + self._span[0], self._span, width) if changed.size else ():
            cells = region.cells(inside, width)
            for kind in earlier:
                self._compare(region, kind, cells)
            self._stamp(region, "change", cells)

    def _program(self) -> int:
        return self._programs.setdefault(device.program.index, len(self._programs) + 1)

    def _stamp(self, region: Region, kind: str, cells: np.ndarray) -> None:
        if (region, kind) not in self._stamps:
            self._stamps[region, kind] = region.blank()
        stamps = self._stamps[region, kind]
        found = stamps[cells]
        if not found.all():
            stamps[cells[found == 0] if found.any() else cells] = (
                self._program() << _PROGRAM_SHIFT | len(self._accesses) - 1
            )

    def _compare(self, region: Region, kind: str, cells: np.ndarray) -> None:
        if (region, kind) not in self._stamps or not (found := self._stamps[region, kind][cells]).any():
            return
        foreign = (found != 0) & (found >> _PROGRAM_SHIFT != self._program())
        if not foreign.any():
            return
        stamps, lanes = np.unique(found[foreign], return_index=True)
        for stamp, cell in zip(stamps[:MAX_EXAMPLES].tolist(), cells[foreign][lanes].tolist(), strict=False):
            first, second = self._accesses[stamp % (1 << _PROGRAM_SHIFT)], self._accesses[-1]
            key = first.kind, first.line, second.kind, second.line
            examples = self.suspicions.setdefault(key, Suspicion()).examples
            if first.program not in examples and len(examples) < MAX_EXAMPLES:
                examples[first.program] = Conflict(first, second, region.element(region.start + (cell << region.shift)))
