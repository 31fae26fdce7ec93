"""Configs that hold every valid combination of levels, and the count of those that given configs hold."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernvet.space.config import Config
from kernvet.space.covering.feasibility import Feasibility
from kernvet.space.covering.grid import Cell, Grid
from kernvet.space.covering.levels import forms_of, levels_of
from kernvet.space.covering.packing import Packer
from kernvet.space.dice import Dice
from kernvet.space.drawing import filled
from kernvet.space.editing import knob_at

if TYPE_CHECKING:
    from kernvet.space.space import Space

BRANCH_WORK = 30  # a branch of a search takes about as long as this many of the packer's look-ups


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

    def __init__(self, space: "Space", strength: int, configs: Iterable[Config]) -> None:
        space.draw()  # an empty space says why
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


def cover(space: "Space", strength: int, *, after: Iterable[Config] = (), seed: int = 0) -> list[Config]:
    """Configs for the combinations that `after` lacks. A knob that a row does not need is drawn by its weights."""
    census = _Census(space, strength, after)
    configs = []
    for index, (needed, proof) in enumerate(census.rows()):
        dice = Dice(seed, "cover", index)
        values = census.feasibility.values(census.grid.wanted(needed), dice, proof=census.grid.wanted(proof))
        if values is not None:  # else the search gave up, and `coverage` says so
            configs.append(filled(space, values, dice))
    return list(dict.fromkeys(configs))


def coverage(space: "Space", configs: Iterable[Config], strength: int = 2) -> Coverage:
    census = _Census(space, strength, configs)
    missing, undecided = (tuple(map(census.grid.spelled, cells)) for cells in (census.missing, census.undecided))
    return Coverage(strength, census.reached, census.reached + len(missing), missing, undecided)
