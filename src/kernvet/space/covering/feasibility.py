"""The question that covering and holes ask of a space, many times over: can these levels occur in one config?

Rules are opaque, so which knobs they tie together is learnt by running them. Goals are kept in groups that share no
knob. An answer for a group stands whatever the knobs outside it are, and is remembered; a search that strays outside
its group enlarges the group and is run again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernvet.space.covering.levels import Level
from kernvet.space.dice import Dice
from kernvet.space.drawing import goals_of
from kernvet.space.efforts import Effort, Values, attempt, distinct, every, extreme, likely
from kernvet.space.guards import Guards
from kernvet.space.knobs import Knob
from kernvet.space.rules import Rule
from kernvet.space.search import Excused, Goal, Options, Outcome, apart

Wanted = Mapping[str, Level]

# QUICK is for packing rows, where a wrong "no" costs at most a row. THOROUGH decides what is valid: its last effort
# can list an Int in full.
QUICK = (Effort(extreme, 300), Effort(likely, 300))
THOROUGH = (Effort(extreme, 5_000), Effort(likely, 5_000), Effort(every, 100_000))
# A limit on a product of wide knobs rules out many combinations, and none can be proved so. After a few such searches
# the rest are shorter.
WEARY = (Effort(extreme, 2_000), Effort(likely, 1_000), Effort(every, 5_000))
PATIENCE = 2  # such searches
FIXED_DICE = Dice("feasibility")


def is_among(level: Level, knob: Knob) -> bool:
    return any(True for _ in level.among(knob, every(knob, FIXED_DICE, {})))


@dataclass(eq=False)
class _Group:
    goals: list[Goal]
    knobs: set[str] = field(default_factory=set)
    answers: dict[tuple[frozenset[Any], bool], Outcome] = field(default_factory=dict)
    failures: int = 0  # thorough searches that gave up


class Feasibility:
    def __init__(self, knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule], guards: Excused | None = None) -> None:
        self.knobs, self.goals, self.guards = knobs, goals_of(knobs, rules), guards or Guards(knobs, rules)
        self.work = 0  # how many times a knob has been branched on
        self._groups = [_Group([goal]) for goal in self.goals]
        self._has: dict[tuple[str, Level], bool] = {}

    def allows(self, wanted: Wanted, *, quick: bool = False) -> bool:
        return self.ask(wanted, quick=quick).values is not None

    def ask(self, wanted: Wanted, *, quick: bool = False) -> Outcome:
        """Values for the knobs that rules need, such that the others can take their wanted levels; or why not."""
        if not all(self.has(name, level) for name, level in wanted.items()):
            return Outcome()
        values: dict[str, Any] = {}
        for group in self._groups:
            outcome = self._answer(group, wanted, quick)
            if outcome.values is None:
                return outcome
            if not outcome.touched <= group.knobs:
                self._enlarge(group, outcome.touched)
                return self.ask(wanted, quick=quick)
            values |= outcome.values
        return Outcome(values)

    def has(self, name: str, level: Level) -> bool:
        """Whether the knob has a value at this level, rules aside. A dependent knob is left to the search."""
        if (name, level) not in self._has:
            knob = self.knobs[name]
            self._has[name, level] = isinstance(knob, Rule) or is_among(level, knob)
        return self._has[name, level]

    def values(self, wanted: Wanted, dice: Dice, *, proof: Wanted) -> dict[str, Any] | None:
        """Values at the `wanted` levels, drawn if that is easy, else as found when the levels `proof` were allowed."""
        drawn = apart(self.goals, lambda goals: self._search(goals, wanted, dice, THOROUGH[1:2])).values
        if drawn is None:
            drawn = self.ask(proof, quick=True).values or self.ask(proof).values
        if drawn is None:
            return None
        for name in wanted.keys() - drawn.keys():
            drawn |= self._search([name], wanted, dice, THOROUGH[1:]).values or {}
        return drawn

    def _answer(self, group: _Group, wanted: Wanted, quick: bool) -> Outcome:
        own = frozenset(item for item in wanted.items() if item[0] in group.knobs)
        if (own, quick) not in group.answers:
            # The wanted knobs go first: they have few values, and spare the search the contexts that lack them.
            goals = [*sorted(name for name, level in own if level.kind == "value"), *group.goals]
            goals += sorted(name for name, _ in own)
            efforts = QUICK if quick else THOROUGH if group.failures < PATIENCE else WEARY
            group.answers[own, quick] = outcome = self._search(goals, dict(own), FIXED_DICE, efforts)
            group.failures += outcome.gave_up and not quick
        return group.answers[own, quick]

    def _search(self, goals: Sequence[Goal], wanted: Wanted, dice: Dice, efforts: Sequence[Effort]) -> Outcome:
        def options(values: Values) -> Options:
            def of(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
                self.work += 1
                tried = distinct(knob, values(knob, dice / name, others))
                return wanted[name].among(knob, tried) if name in wanted else tried

            return of

        return attempt(self.knobs, goals, options, efforts, self.guards)

    def _enlarge(self, group: _Group, knobs: set[str]) -> None:
        joined = [other for other in self._groups if other is group or other.knobs & knobs]
        goals = [goal for goal in self.goals if any(goal in other.goals for other in joined)]
        merged = _Group(goals, knobs.union(*(other.knobs for other in joined)))
        if len(joined) == 1:
            merged.answers = group.answers
        self._groups = [other for other in self._groups if other not in joined] + [merged]
