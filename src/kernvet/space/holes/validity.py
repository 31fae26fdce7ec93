"""Whether a `where`, or a dependent knob, of any suite rules a combination out.

A suite's rules are asked with its knobs widened to the whole family's. Otherwise `not (ragged and sink)`, in a suite
that happens to draw only sinks, would excuse every hole with `ragged` in it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kernvet.results import BadInput
from kernvet.space.covering.feasibility import Feasibility, Wanted, is_among
from kernvet.space.covering.levels import Level
from kernvet.space.holes.family import Family
from kernvet.space.knobs import NO_DEFAULT, Choice, Knob
from kernvet.space.rules import Rule, View
from kernvet.space.search import Outcome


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
