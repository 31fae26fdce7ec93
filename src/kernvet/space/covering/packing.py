"""Packs cells into few rows: a covering array.

Rows are first built greedily, by the density of what is still uncovered. Then the least useful row is dropped and a
tabu search mends the loss, again and again, until a counted budget is spent. The result depends on the input alone.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from kernvet.space.covering.grid import Cell
from kernvet.space.covering.tally import Tally

Row = dict[int, int]  # from column to level

WORK = 1_500_000  # table look-ups for dropping rows: about a second
WORK_A_CELL = 1_500  # so that a small space is done in milliseconds
MOVE_WORK = 10  # what weighing one change costs beside its look-ups
TABU_MOVES = 4  # for this many moves, a changed entry stays


class Packer:
    def __init__(
        self,
        columns: Sequence[Sequence[int]],
        cells: Sequence[Cell],
        allows: Callable[[Iterable[int]], bool],
        spent: Callable[[], int],
    ) -> None:
        """`allows` says whether levels can share a row, and `spent` how much work those answers have taken."""
        self.columns, self.allows, self.spent = columns, allows, spent
        self.column_of = {level: place for place, column in enumerate(columns) for level in column}
        self.tally = Tally(cells, max(self.column_of) + 1)
        self.fewest = max(Counter(tuple(map(self.column_of.__getitem__, cell)) for cell in cells).values())
        self.rows: list[Row] = []
        self.changed: dict[tuple[int, int], int] = {}
        self.random = random.Random(0).random  # the one method whose stream Python promises to keep

    def pack(self) -> list[tuple[list[int], list[int]]]:
        """For each row, the levels that it is needed for, and all the levels that were allowed together."""
        while self.tally.uncovered:
            self._add_row()
        limit = self._work() + min(WORK, WORK_A_CELL * len(self.tally.cells))
        best = [dict(row) for row in self.rows]
        while len(self.rows) > self.fewest and self._drop_row(limit):
            best = [dict(row) for row in self.rows]
        return self._trimmed(best)

    def _work(self) -> int:
        return self.tally.work + self.spent()

    def _pick(self, count: int) -> int:
        return int(self.random() * count)

    def _set(self, row: Row, column: int, level: int | None) -> None:
        if column in row:
            self.tally.count(row.pop(column), row.values(), -1)
        if level is not None:
            self.tally.count(level, row.values(), 1)
            row[column] = level

    def _uncovered(self) -> Cell:
        place = self._pick(len(self.tally.uncovered))
        return self.tally.cells[next(itertools.islice(self.tally.uncovered, place, None))]

    def _add_row(self) -> None:
        tally, row = self.tally, dict[int, int]()
        for level in self._uncovered():
            self._set(row, self.column_of[level], level)
        free = sorted((place for place in range(len(self.columns)) if place not in row), key=lambda _: self.random())
        open_levels = sum(_mask(self.columns[place]) for place in free)
        width = len(self.column_of) / len(self.columns)
        for place in free:
            stems, mask = tally.stems(row.values(), 2), _mask(row.values())
            # What a level covers now, and what it can be expected to cover with the columns still open.
            worth = {
                level: tally.score(tally.bare, level, stems, mask) / (tally.size - 1)
                + tally.score(tally.bare, level, stems, open_levels) / width
                for level in self.columns[place]
            }
            ranked = sorted(worth, key=lambda level: (-worth[level], self.random()))
            self._set(row, place, next((level for level in ranked if self.allows([*row.values(), level])), None))
            open_levels ^= _mask(self.columns[place])
        self.rows.append(row)

    def _needed(self, row: Row, column: int) -> int:
        others = [level for place, level in row.items() if place != column]
        return self.tally.score(self.tally.once, row[column], self.tally.stems(others, 2), _mask(others))

    def _drop_row(self, limit: int) -> bool:
        if self._work() > limit:
            return False
        place = min(range(len(self.rows)), key=lambda at: sum(self._needed(self.rows[at], c) for c in self.rows[at]))
        row = self.rows.pop(place)
        for column in list(row):
            self._set(row, column, None)
        self.changed.clear()
        for move in itertools.count(TABU_MOVES):
            if not self.tally.uncovered or self._work() > limit:
                break
            self._mend(self._uncovered(), move)
        return not self.tally.uncovered

    def _mend(self, cell: Cell, move: int) -> None:
        """Covers `cell` by the best change of one entry; failing that, writes it over some row."""
        tally, entries, offers = self.tally, [(self.column_of[level], level) for level in cell], []
        tally.work += 2 * len(self.rows)
        for place, row in enumerate(self.rows):
            wrong = [entry for entry in entries if row.get(entry[0]) != entry[1]]
            if len(wrong) == 1 and move - self.changed.get((place, wrong[0][0]), 0) >= TABU_MOVES:
                offers.append((self._harm(row, *wrong[0]), self.random(), place))
        for place in [*(offer[-1] for offer in sorted(offers)), self._pick(len(self.rows))]:
            row = self.rows[place]
            if self.allows((row | dict(entries)).values()):
                for column, level in entries:
                    if row.get(column) != level:
                        self._set(row, column, level)
                        self.changed[place, column] = move
                return

    def _harm(self, row: Row, column: int, level: int) -> int:
        tally, others = self.tally, [other for place, other in row.items() if place != column]
        stems, mask = tally.stems(others, 2), _mask(others)
        tally.work += MOVE_WORK + len(others) // 2
        lost = tally.score(tally.once, row[column], stems, mask) if column in row else 0
        return lost - tally.score(tally.bare, level, stems, mask)

    def _trimmed(self, rows: list[Row]) -> list[tuple[list[int], list[int]]]:
        whole = [list(row.values()) for row in rows]
        self.rows += [{} for _ in rows[len(self.rows) :]]
        for row, kept in zip(self.rows, rows, strict=True):
            for column in range(len(self.columns)):
                if row.get(column) != kept.get(column):
                    self._set(row, column, kept.get(column))
        for row in self.rows:
            for column in list(row):
                if not self._needed(row, column):
                    self._set(row, column, None)
        return [(list(row.values()), levels) for row, levels in zip(self.rows, whole, strict=True) if row]


def _mask(levels: Iterable[int]) -> int:
    return sum([1 << level for level in levels])
