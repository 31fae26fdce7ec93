"""Knobs as a grid of levels. Each level of each knob has a number, and a cell is a sorted tuple of such numbers."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernvet.results import BadInput
from kernvet.space.covering.levels import Level

Cell = tuple[int, ...]

MOST_CELLS = 2_000_000  # listing more takes minutes and gigabytes


class Grid:
    def __init__(self, levels: Mapping[str, Sequence[Level]]) -> None:
        self.order = list(levels)
        self.items = [(name, level) for name in sorted(levels) for level in levels[name]]
        self.columns: dict[str, list[int]] = {}
        for number, (name, _) in enumerate(self.items):
            self.columns.setdefault(name, []).append(number)

    def depth(self, strength: int) -> int:
        """The size of the cells that `strength` asks for, once it is checked."""
        if type(strength) is not int or strength < 1:
            raise BadInput(f"The strength is the number of knobs to combine, 1 or more, not {strength!r}.")
        size = min(strength, len(self.columns))
        counts = [1] + [0] * size
        for column in self.columns.values():
            for knobs in range(size, 0, -1):
                counts[knobs] += counts[knobs - 1] * len(column)
        if max(counts) > MOST_CELLS:
            raise BadInput(
                f"Strength {strength} over {len(self.columns)} knobs makes {max(counts):,} combinations, and the limit "
                f"is {MOST_CELLS:,}. Lower the strength, or turn long Choices of numbers into Ints."
            )
        return size

    def wanted(self, cell: Iterable[int]) -> dict[str, Level]:
        return dict(self.items[number] for number in cell)

    def spelled(self, cell: Cell) -> dict[str, Any]:
        wanted = self.wanted(cell)
        return {name: wanted[name].name for name in self.order if name in wanted}

    def larger(self, cells: Mapping[Cell, Any]) -> Iterator[Cell]:
        """The cells of one more knob, all of whose parts are among `cells`."""
        for cell in cells:
            start = self.columns[self.items[cell[-1]][0]][-1] + 1 if cell else 0
            stems = list(itertools.combinations(cell, len(cell) - 1)) if cell else []
            for number in range(start, len(self.items)):
                for stem in stems:
                    if (*stem, number) not in cells:
                        break
                else:
                    yield (*cell, number)
