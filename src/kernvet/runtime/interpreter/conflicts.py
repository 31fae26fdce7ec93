"""Notices when two programs of a launch touch one element, and one of them changes it.

A conflict is only a suspicion: a lock may order the two accesses, or the value may go unused.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernvet.runtime.interpreter.device import Index, device, source_line
from kernvet.runtime.interpreter.regions import Region, all_inside, split

SYNCHRONISING = ("atomic", "poll")  # a poll is a volatile load, which is meant to meet other programs' writes
MAX_EXAMPLES = 32  # programs kept for each pair of lines; each will hold a thread while it is delayed
_PROGRAM_SHIFT = 32  # a stamp is a program's number above that of an access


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
