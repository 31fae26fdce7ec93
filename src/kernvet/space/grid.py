"""A space as a grid of levels, and the question that covering and holes ask of it: can these levels occur together?"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernvet.space.config import Config
from kernvet.space.dice import Dice
from kernvet.space.drawing import filled, goals_of
from kernvet.space.editing import knob_at
from kernvet.space.efforts import Values, attempt, distinct
from kernvet.space.knobs import Knob
from kernvet.space.levels import Level, forms_of, levels_of
from kernvet.space.search import Options, apart

if TYPE_CHECKING:
    from kernvet.space.space import Space


class Grid:
    def __init__(self, space: "Space") -> None:
        self.space = space
        found = {name: levels_of(*forms_of(space.knobs, name)) for name in sorted(space.knobs)}
        self.levels = {name: levels for name, levels in found.items() if levels}

    def levels_in(self, config: Config) -> dict[str, Sequence[Level]]:
        knobs = {name: knob_at(self.space, config, name) for name in self.levels}
        return {name: [at for at in self.levels[name] if at.holds(knobs[name], config[name])] for name in knobs}

    def config(self, wanted: Mapping[str, Level], dice: Dice) -> Config | None:
        def options(values: Values) -> Options:
            def of(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
                tried = distinct(knob, values(knob, dice / name, others))
                return wanted[name].among(knob, tried) if name in wanted else tried

            return of

        found = apart([*goals_of(self.space), *wanted], lambda goals: attempt(self.space.knobs, goals, options))
        return None if found.values is None else filled(self.space, found.values, dice)
