"""Spaces that are read together: the levels of all their knobs, and what each of them can draw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import key_of, text_of
from kernvet.space.knobs import NO_DEFAULT, Choice, Knob
from kernvet.space.levels import Feasibility, Forms, Grid, Level, Wanted, forms_of, is_among, levels_of
from kernvet.space.rules import Rule, View
from kernvet.space.search import Outcome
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


# Whether a `where`, or a dependent knob, of any suite rules a combination out.
#
# A suite's rules are asked with its knobs widened to the whole family's. Otherwise `not (ragged and sink)`, in a suite
# that happens to draw only sinks, would excuse every hole with `ragged` in it.


class Validity:
    def __init__(self, family: Family) -> None:
        self.family = family
        self._tests: list[tuple[Mapping[str, Knob | Rule], Feasibility]] = []
        self._has: dict[tuple[Rule, Level], bool] = {}
        spaces = [member.space for member in family.members]
        alike = {(id(s.declared), tuple(rule for rule in s.rules if rule.kind == "where")): s for s in spaces}
        for (_, wheres), space in alike.items():
            if wheres or any(isinstance(knob, Rule) for knob in space.declared.values()):
                knobs = self._widened(space.declared)
                rules = [_lenient(rule, space.declared) for rule in wheres]
                self._tests.append((space.declared, Feasibility(knobs, rules)))

    def objection(self, wanted: Wanted) -> Outcome | None:
        """The failed search that rules `wanted` out, if there is one."""
        for declared, feasibility in self._tests:
            own = {name: at for name, at in wanted.items() if name in declared and self._speaks(declared, name, at)}
            try:
                if (outcome := feasibility.ask(own)).values is None:
                    return outcome
            except BadInput:
                continue  # a dependent knob was not written for another suite's values, and says nothing of them
        return None

    def _speaks(self, declared: Mapping[str, Knob | Rule], name: str, level: Level) -> bool:
        """A level that a dependent knob never has is not invalid, only one that its suite does not draw."""
        if not isinstance(rule := declared[name], Rule):
            return True
        if (rule, level) not in self._has:
            forms = self.family.forms[name][self.family.written[name].index(rule)]
            self._has[rule, level] = any(is_among(level, form) for form in forms)
        return self._has[rule, level]

    def _widened(self, declared: Mapping[str, Knob | Rule]) -> dict[str, Knob | Rule]:
        knobs = dict(declared)
        for name in (name for name, knob in declared.items() if isinstance(knob, Knob)):
            forms = self._forms(name)
            if len(forms) == 1:
                knobs[name] = forms[0]
            else:  # a union: a hidden knob picks the form
                knobs[f"_{name}"] = Choice(range(len(forms)))
                knobs[name] = Rule(f"knob {name}", lambda c, n=name, f=forms: f[c[f"_{n}"]], "")  # type: ignore[misc]
        return knobs

    def _forms(self, name: str) -> list[Knob]:
        """The ranges that the family writes for a knob, and one `Choice` of all its listed values."""
        written = [knob for knob in self.family.written[name] if isinstance(knob, Knob)]
        seen = [knob for forms in self.family.forms[name] for knob in forms]
        choices = [knob for knob in (*seen, self.family.defaults.get(name)) if isinstance(knob, Choice)]
        listed = {key: value for choice in choices for key, value in choice.listed.items()}
        ranges = list({repr(knob): knob for knob in written if knob.ends}.values())
        return ranges + ([Choice.weighted([(value, 1) for value in listed.values()], NO_DEFAULT)] if listed else [])


def _lenient(rule: Rule, names: Mapping[str, Any]) -> Rule:
    """`rule`, seeing only its own knobs, and holding where it raises on values that it was not written for."""

    def holds(view: View) -> Any:
        try:
            return rule(view._of(names))
        except BadInput:
            return True

    return replace(rule, function=holds)
