"""Configs that hold every valid combination of levels, and the count of those that given configs hold."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.space.config import Config
from kernvet.space.draws import draw, filled, knob_at
from kernvet.space.knobs import Dice
from kernvet.space.levels import Cell, Feasibility, Grid, forms_of, levels_of
from kernvet.space.rules import Domain

Row = dict[int, int]  # from column to level

WORK = 1_500_000  # table look-ups for dropping rows: about a second
WORK_A_CELL = 1_500  # so that a small space is done in milliseconds
MOVE_WORK = 10  # what weighing one change costs beside its look-ups
BRANCH_WORK = 30  # a branch of a search takes about as long as this many of the packer's look-ups
TABU_MOVES = 4  # for this many moves, a changed entry stays


# How often each needed cell occurs in a set of rows, kept as bit masks so that scoring a change is a few popcounts.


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


# Packs cells into few rows: a covering array.
#
# Rows are first built greedily, by the density of what is still uncovered. Then the least useful row is dropped and a
# tabu search mends the loss, again and again, until a counted budget is spent. The result depends on the input alone.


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


# Which combinations a space has, which of them some configs hold, and configs for the rest.


@dataclass(frozen=True)
class Coverage:
    """A combination is a dict from knob to its spelled value, or to "low", "high" or "interior"."""

    strength: int
    reached: int
    total: int
    missing: tuple[dict[str, Any], ...]
    undecided: tuple[dict[str, Any], ...] = ()  # not in the total: the search for a config gave up


class _Census:
    """The valid cells of a space, sorted into those that some configs hold and the rest."""

    def __init__(self, space: Domain, strength: int, configs: Iterable[Config]) -> None:
        draw(space, Dice(0, 0))  # an empty space says why
        self.space = space
        self.grid = Grid({name: levels_of([forms_of(space.knobs, name)]) for name in space.knobs})
        self.feasibility = Feasibility(space.knobs, space.rules)
        self.size = self.grid.depth(strength)
        self.undecided: list[Cell] = []
        rows = [self._levels_in(config) for config in configs]
        valid: dict[Cell, bool] = {(): bool(rows)}
        lone: dict[Cell, bool] = {}
        for size in range(1, self.size + 1):
            held = {cell for row in rows for cell in itertools.combinations(row, size)}
            parts = valid
            valid = {cell: cell in held for cell in self.grid.larger(parts) if cell in held or self._valid(cell)}
            if size > 1 and self.feasibility.goals:
                lone |= self._lone(parts, valid)
        self.missing = [cell for cell, reached in (lone | valid).items() if not reached]
        self.reached = len(lone) + len(valid) - len(self.missing)

    @staticmethod
    def _lone(parts: dict[Cell, bool], valid: dict[Cell, bool]) -> dict[Cell, bool]:
        """The parts of no larger cell: beside them, the other knobs are computed and have no level."""
        within = {part for cell in valid for part in itertools.combinations(cell, len(cell) - 1)}
        return {part: reached for part, reached in parts.items() if part not in within}

    def _levels_in(self, config: Config) -> list[int]:
        knobs = {name: knob_at(self.space, config, name) for name in self.grid.columns}
        return [at for at, (name, level) in enumerate(self.grid.items) if level.holds(knobs[name], config[name])]

    def _valid(self, cell: Cell) -> bool:
        if len(cell) > 1 and not self.feasibility.goals:
            return True
        outcome = self.feasibility.ask(self.grid.wanted(cell))
        if outcome.gave_up:
            self.undecided.append(cell)
        return outcome.values is not None

    def rows(self) -> list[tuple[list[int], list[int]]]:
        """Rows that hold the missing cells, as `Packer.pack` gives them."""
        whole = [cell for cell in self.missing if len(cell) == self.size]
        rows = [(list(cell), list(cell)) for cell in self.missing if len(cell) < self.size or not cell]
        if not whole or not self.size:
            return rows
        columns, spare = list(self.grid.columns.values()), len(self.grid.items)
        if self.size == 1:  # the packer works on pairs and up, so pair each level with one that every row has
            columns, whole = [*columns, [spare]], [(*cell, spare) for cell in whole]

        def real(levels: Iterable[int]) -> list[int]:
            return [level for level in levels if level != spare]

        def allows(levels: Iterable[int]) -> bool:
            return self.feasibility.allows(self.grid.wanted(real(levels)), quick=True)

        drawable = [[level for level in column if level == spare or self._drawable(level)] for column in columns]
        checked = allows if self.feasibility.goals else lambda levels: True
        packer = Packer(drawable, whole, checked, lambda: BRANCH_WORK * self.feasibility.work)
        return rows + [(real(needed), real(proof)) for needed, proof in packer.pack()]

    def _drawable(self, level: int) -> bool:
        return self.feasibility.allows(self.grid.wanted([level]))


def cover(space: Domain, strength: int, *, after: Iterable[Config] = (), seed: int = 0) -> list[Config]:
    """Configs for the combinations that `after` lacks. A knob that a row does not need is drawn by its weights."""
    census = _Census(space, strength, after)
    configs = []
    for index, (needed, proof) in enumerate(census.rows()):
        dice = Dice(seed, "cover", index)
        values = census.feasibility.values(census.grid.wanted(needed), dice, proof=census.grid.wanted(proof))
        if values is not None:  # else the search gave up, and `coverage` says so
            configs.append(filled(space, values, dice))
    return list(dict.fromkeys(configs))


def coverage(space: Domain, configs: Iterable[Config], strength: int = 2) -> Coverage:
    census = _Census(space, strength, configs)
    missing, undecided = (tuple(map(census.grid.spelled, cells)) for cells in (census.missing, census.undecided))
    return Coverage(strength, census.reached, census.reached + len(missing), missing, undecided)
