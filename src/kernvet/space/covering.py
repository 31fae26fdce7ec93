"""Configs that hold every valid combination of levels."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernvet.space.config import Config
from kernvet.space.dice import Dice
from kernvet.space.grid import Grid

if TYPE_CHECKING:
    from kernvet.space.space import Space


@dataclass(frozen=True)
class Coverage:
    strength: int
    reached: int
    total: int
    missing: tuple[dict[str, Any], ...]  # {knob: a spelled value, or "low", "high" or "interior"}


def _combinations(levels: Any, strength: int) -> list[Any]:
    groups = itertools.combinations(levels, min(strength, len(levels)))
    return [tuple(zip(g, at, strict=True)) for g in groups for at in itertools.product(*(levels[n] for n in g))]


def cover(space: "Space", strength: int, *, after: Iterable[Config] = (), seed: int = 0) -> list[Config]:
    grid, rows = Grid(space), []
    space.draw()
    seen = {cell for config in after for cell in _combinations(grid.levels_in(config), strength)}
    for cell in _combinations(grid.levels, strength):
        if cell not in seen and (config := grid.config(dict(cell), Dice(seed, len(seen)))) is not None:
            rows.append(config)
            seen.update(_combinations(grid.levels_in(config), strength))
    return rows


def coverage(space: "Space", configs: Iterable[Config], strength: int = 2) -> Coverage:
    grid = Grid(space)
    seen = {cell for config in configs for cell in _combinations(grid.levels_in(config), strength)}
    left = [c for c in _combinations(grid.levels, strength) if c not in seen and grid.config(dict(c), Dice())]
    missing = tuple({name: level.name for name, level in cell} for cell in left)
    return Coverage(strength, len(seen), len(seen) + len(left), missing)
