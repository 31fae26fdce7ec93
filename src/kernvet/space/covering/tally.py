"""How often each needed cell occurs in a set of rows, kept as bit masks so that scoring a change is a few popcounts."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from kernvet.space.covering.grid import Cell


class Tally:
    """`bare[key]` is the mask of the levels that complete the levels `key` to a needed cell that no row holds, and
    `once[key]` to one that a single row holds. Cells have two levels or more."""

    def __init__(self, cells: Sequence[Cell], levels: int) -> None:
        self.size = len(cells[0])
        # A set of levels is known by the sum of their codes: its first power sums, which tell it from every other.
        base = self.size * levels**self.size + 1
        powers = range(self.size)
        self.codes = [sum((level + 1) ** (power + 1) * base**power for power in powers) for level in range(levels)]
        self.cells = {sum(map(self.codes.__getitem__, cell)): cell for cell in cells}
        self.counts = dict.fromkeys(self.cells, 0)
        self.uncovered = dict.fromkeys(self.cells)
        self.bare: dict[int, int] = defaultdict(int)
        self.once: dict[int, int] = defaultdict(int)
        self.work = 0
        for key in self.cells:
            self._flip(self.bare, key)

    def stems(self, others: Iterable[int], short: int) -> list[int]:
        """The keys of the subsets of `others` that are `short` levels short of a cell."""
        return list(map(sum, itertools.combinations(map(self.codes.__getitem__, others), self.size - short)))

    def score(self, table: dict[int, int], level: int, stems: Sequence[int], mask: int) -> int:
        """Counts the cells of `table` made of `level`, one of `stems` and a level in `mask`."""
        code = self.codes[level]
        self.work += len(stems) + 1
        return sum([(table.get(stem + code, 0) & mask).bit_count() for stem in stems])

    def count(self, level: int, others: Iterable[int], change: int) -> None:
        """Notes that a row with the levels `others` gains (1) or loses (-1) `level`."""
        counts, code, stems = self.counts, self.codes[level], self.stems(others, 1)
        self.work += len(stems)
        for stem in stems:
            key = stem + code
            if key not in counts:
                continue
            counts[key] += change
            lesser = counts[key] - (change > 0)
            if lesser <= 1:
                self._flip(self.once, key)
            if lesser == 0:
                self._flip(self.bare, key)
                if change > 0:
                    del self.uncovered[key]
                else:
                    self.uncovered[key] = None

    def _flip(self, table: dict[int, int], key: int) -> None:
        self.work += 1
        for level in self.cells[key]:
            table[key - self.codes[level]] ^= 1 << level
