"""What a run runs: weighted draws, topped up until every valid combination of levels is among them.

`plan(space, seed, cases, strength)` lists the cases. `coverage(space, configs, strength)` says what the configs that
were really judged reached: `.reached` of `.total` combinations, and the `.missing` ones.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernvet.space.config import Config
from kernvet.space.covering.cover import Coverage, cover, coverage
from kernvet.space.spelling import digest

if TYPE_CHECKING:
    from kernvet.space.space import Space

__all__ = ["Coverage", "Entry", "coverage", "plan"]


@dataclass(frozen=True)
class Entry:
    label: str  # a draw's index, or for a top-up a hash of its config, which starts with "t"
    config: Config


def plan(space: "Space", seed: int, cases: int, strength: int = 2) -> tuple[Entry, ...]:
    """Draws 0 to `cases - 1`, then the top-ups. Strength 0 asks for none."""
    draws = [Entry(str(index), space.draw(seed=seed, index=index)) for index in range(cases)]
    extra = cover(space, strength, after=[entry.config for entry in draws], seed=seed) if strength else []
    return *draws, *(Entry(digest(config), config) for config in extra)
