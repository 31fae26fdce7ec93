"""What the batches of a launch did to memory: enough to show that their order cannot matter, and to undo them."""

from typing import Any

import numpy as np

from kernvet.backends.triton.device import Handover
from kernvet.backends.triton.memory import Buffer
from kernvet.backends.triton.regions import Region

Cells = np.ndarray | slice


class Unmarked(Handover):
    """A store goes to memory whose loads were not marked. Another attempt will mark them."""


class Ledger:
    """Hands over unless every element that a program stores to is touched by that program alone.

    An element's mark is 0, the number of the one program that has loaded it, minus that of the one that has stored to
    it, `_shared` if several have loaded it, or minus that if it is updated atomically. Loads are marked only in the
    storages of `stored`, the arguments that the kernel has been seen to write to.
    """

    def __init__(self, regions: list[Region], stored: set[str], programs: int) -> None:
        self.numbering: Any = np.int16 if programs < np.iinfo(np.int16).max else np.int32
        self._shared = np.iinfo(self.numbering).max
        self._regions = {name: region for region in regions for name in region.names}
        self._stored = stored
        self._followed = {region for name, region in self._regions.items() if name in stored}
        self._unmarked: set[Region] = set()
        self._marks: dict[Region, np.ndarray] = {}
        self._log: list[tuple[np.ndarray, np.ndarray, Cells, np.ndarray]] = []  # each element's first write

    def follows(self, buffer: Buffer) -> bool:
        """Whether a load from it must be reported."""
        region = self._regions[buffer.name]
        if region in self._followed:
            return True
        self._unmarked.add(region)
        return False

    def loading(self, buffer: Buffer, window: np.ndarray, places: np.ndarray, programs: np.ndarray) -> None:
        marks, (cells, distinct) = self._marks_of(buffer, window), _cells(places)
        found, new = marks[cells], programs
        if np.count_nonzero(found):
            own = np.abs(found) == programs
            if own.all():
                return
            if ((found < 0) & ~own).any():
                raise Handover
            new = np.where(own, found, np.where(found == 0, programs, self._shared))
        marks[cells] = new
        if not distinct:
            marks[places[marks[cells] != new]] = self._shared

    def storing(self, buffer: Buffer, window: np.ndarray, places: np.ndarray, programs: np.ndarray) -> Cells:
        """Returns `places`, as a slice if they are one."""
        marks, (cells, distinct) = self._marks_to_write(buffer, window), _cells(places)
        found, first = marks[cells], cells
        if np.count_nonzero(found):
            if ((np.abs(found) != programs) & (found != 0)).any():
                raise Handover
            first = places[found >= 0]
        if isinstance(first, slice) or first.size:
            self._log.append((window, marks, first, window[first].copy()))
        marks[cells] = new = -programs
        if not distinct and np.count_nonzero(marks[cells] != new):
            raise Handover
        return cells

    def updating(self, buffer: Buffer, window: np.ndarray, places: np.ndarray) -> None:
        """Atomics may meet each other, and nothing else."""
        marks = self._marks_to_write(buffer, window)
        found = marks[places]
        if ((found != 0) & (found != -self._shared)).any():
            raise Handover
        if (first := places[found == 0]).size:
            self._log.append((window, marks, first, window[first]))
            marks[first] = -self._shared

    def checkpoint(self) -> int:
        return len(self._log)

    def undo(self, checkpoint: int = 0) -> None:
        """A store's mark becomes a load's, which it may have replaced: its program will come this way again."""
        while len(self._log) > checkpoint:
            window, marks, cells, old = self._log.pop()
            window[cells] = old
            marks[cells] = np.where(marks[cells] == -self._shared, 0, np.abs(marks[cells]))

    def commit(self) -> None:
        self._log.clear()

    def _marks_to_write(self, buffer: Buffer, window: np.ndarray) -> np.ndarray:
        region = self._regions[buffer.name]
        self._stored.add(buffer.name)
        if region in self._unmarked:
            raise Unmarked
        self._followed.add(region)
        return self._marks_of(buffer, window)

    def _marks_of(self, buffer: Buffer, window: np.ndarray) -> np.ndarray:
        region = self._regions[buffer.name]
        if region.start != buffer.start or window.itemsize != 1 << region.shift:
            raise Handover
        if region not in self._marks:
            self._marks[region] = np.zeros((region.end - region.start) >> region.shift, self.numbering)
        return self._marks[region]


def _cells(places: np.ndarray) -> tuple[Cells, bool]:
    """The quickest index for `places`, and whether they are known to be distinct."""
    if np.count_nonzero(places[1:] <= places[:-1]):
        return places, False
    first, last = places.item(0), places.item(-1)
    return slice(first, last + 1) if last - first + 1 == places.size else places, True
