"""Spaces that are read together: the levels of all their knobs, and what each of them can draw."""

from collections.abc import Sequence

from kernvet.results import BadInput
from kernvet.space.covering.feasibility import Feasibility, Wanted
from kernvet.space.covering.grid import Grid
from kernvet.space.covering.levels import Forms, forms_of, levels_of
from kernvet.space.knobs import NO_DEFAULT, Choice, Knob
from kernvet.space.names import key_of, text_of
from kernvet.space.rules import Rule
from kernvet.space.space import Space


class Member:
    def __init__(self, name: str, space: Space, defaults: dict[str, Choice]) -> None:
        self.name, self.space, self.defaults = name, space, defaults
        self.feasibility = Feasibility(space.knobs, space.rules)

    def fixes(self, name: str) -> bool:
        knob = self.space.knobs.get(name)
        return isinstance(knob, Choice) and len(knob.ordered) == 1

    def own(self, wanted: Wanted) -> Wanted:
        return {name: level for name, level in wanted.items() if name in self.space.knobs}

    def draws(self, wanted: Wanted) -> bool:
        for name in wanted.keys() - self.space.knobs.keys():
            default = self.defaults.get(name)
            if default is None or not wanted[name].holds(default, default.ordered[0]):
                return False
        return self.feasibility.allows(self.own(wanted))


class Family:
    def __init__(self, spaces: Sequence[tuple[str, Space]]) -> None:
        for name, space in spaces:
            try:
                space.draw()
            except BadInput as error:
                raise BadInput(f"{name}: {error}") from None
        # Suites narrowed from one base share its knobs, which are then looked at once.
        bases = list({id(space.declared): space.declared for _, space in spaces}.values())
        names = list(dict.fromkeys(name for base in bases for name in base))
        self.forms: dict[str, list[Forms]] = {n: [forms_of(base, n) for base in bases if n in base] for n in names}
        self.written: dict[str, list[Knob | Rule]] = {n: [base[n] for base in bases if n in base] for n in names}
        self.grid = Grid({name: levels_of(self.forms[name]) for name in names})
        lacked = [name for name in names if any(name not in base for base in bases)]
        self.defaults = {name: default for name in lacked if (default := self._default(name, spaces))}
        self.members = [Member(name, space, self.defaults) for name, space in spaces]

    def _default(self, name: str, spaces: Sequence[tuple[str, Space]]) -> Choice | None:
        knobs = [space.knobs.get(name) for _, space in spaces] + [knob for forms in self.forms[name] for knob in forms]
        given = {key_of(k.default): k.default for k in knobs if isinstance(k, Knob) and k.default is not NO_DEFAULT}
        if len(given) > 1:
            values = " and ".join(map(text_of, given.values()))
            raise BadInput(f"The suites give {name} the defaults {values}. Keep one, for the suites that lack it.")
        return Choice(given.values()) if given else None

    def lacking(self, name: str) -> list[Member]:
        """The members of which nothing is known about knob `name`."""
        return [] if name in self.defaults else [member for member in self.members if name not in member.space.knobs]
