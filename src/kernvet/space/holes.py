"""Holes: the smallest valid combinations of levels that none of several spaces can draw. No kernel is run."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import key_of, text_of
from kernvet.space.knobs import NO_DEFAULT, Choice, Knob
from kernvet.space.levels import Cell, Feasibility, Forms, Grid, Level, Wanted, forms_of, is_among, levels_of
from kernvet.space.rules import Outcome, Rule, View
from kernvet.space.space import Space

Combination = dict[str, Any]  # from knob to a spelled value, "low", "high", "interior" or ABSENT

ABSENT = "absent"  # stands for every value of a knob that has no default, where the suites that could draw it lack it
KINDS = ("narrowed", "ruled", "short", "lacking")  # from the smallest change to the largest
Near = dict[str, list[int]]  # for each knob of a hole, the members that draw the rest of it


# Spaces that are read together: the levels of all their knobs, and what each of them can draw.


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


# What the search for holes returns: plain data.


@dataclass(frozen=True)
class Cause:
    """Holes that one change to one suite would fill. That suite draws each of them but for `knob`."""

    suite: str
    knob: str
    fault: str  # what the suite does now: "has no knob sink"
    change: str  # what would fill the holes: "add the knob sink, with True"
    holes: tuple[Combination, ...]
    beside: tuple[Combination, ...] = ()  # for an absent knob, which is one hole: all that it is never drawn with


@dataclass(frozen=True)
class Holes:
    family: str
    suites: tuple[str, ...]
    strength: int
    causes: tuple[Cause, ...]  # the one that fills most first; each hole is under one
    drawn: int  # combinations of `strength` knobs that some suite can draw
    invalid: int  # smallest combinations that no suite draws and a `where` or a dependent knob rules out
    absent: dict[str, tuple[str, ...]]  # for each knob without a default, the suites that lack it
    undecided: tuple[Combination, ...]  # taken as invalid: the search for a valid config gave up

    @property
    def holes(self) -> list[Combination]:
        return [hole for cause in self.causes for hole in cause.holes]


# What keeps a suite from a hole that it misses by one knob, and the change that would fill it, in words.


@dataclass(frozen=True)
class Obstacle:
    member: int
    knob: str
    kind: str
    rules: tuple[str, ...] = ()  # what is in the way even once the knob has the level


class Obstacles:
    def __init__(self, family: Family) -> None:
        self.family = family
        self._opened: dict[tuple[Member, str, Level], tuple[str, Feasibility]] = {}

    def of(self, place: int, knob: str, wanted: Wanted) -> Obstacle:
        member = self.family.members[place]
        if knob not in member.space.knobs:
            return Obstacle(place, knob, "lacking")
        key = (member, knob, wanted[knob])
        if key not in self._opened:
            self._opened[key] = self._open(*key)
        kind, feasibility = self._opened[key]
        try:
            outcome = feasibility.ask(member.own(wanted))
        except BadInput:
            return Obstacle(place, knob, kind, ("the functions that fail on the new value",))
        if outcome.values is not None:
            return Obstacle(place, knob, kind)
        narrows = [rule for rule in outcome.blamed if rule.kind.startswith("narrow")]
        others = [f"the knob {name}" for name in sorted(outcome.touched - wanted.keys())]
        return Obstacle(place, knob, kind, tuple([f"the {rule}" for rule in narrows] or others or ["its other knobs"]))

    def _open(self, member: Member, knob: str, level: Level) -> tuple[str, Feasibility]:
        """How the knob stands to the level, and the member as it would be if the knob had it."""
        space = member.space
        if _reaches(space.knobs, knob, level):
            return "ruled", member.feasibility
        declared = space.declared[knob]
        listed = isinstance(declared, Choice) and level.key in declared.listed
        kind = "narrowed" if listed or _reaches(space.declared, knob, level) else "short"
        wider: Knob | Rule = declared
        if level.kind == "value" and (listed or kind == "short"):
            wider = Choice([level.value])
        elif kind == "short":
            forms = (form for forms in self.family.forms[knob] for form in forms)
            wider = next((form for form in forms if is_among(level, form)), declared)
        return kind, Feasibility({**space.knobs, knob: wider}, space.rules)

    def words(self, obstacle: Obstacle, levels: Sequence[Level]) -> tuple[str, str]:
        """The fault and the change, for holes that have the knob at `levels`."""
        knob, values = obstacle.knob, ", ".join(text_of(level.name) for level in levels)
        rules = " and ".join(obstacle.rules)
        if obstacle.kind == "lacking":
            default = self.family.defaults.get(knob)
            runs = f", so it runs {knob}={text_of(default.ordered[0])}" if default else ""
            return f"has no knob {knob}{runs}", f"add the knob {knob}, with {values}"
        if obstacle.kind == "ruled":
            return f"draws {knob}={values}, but not with these", f"loosen {rules}"
        change = f"let {knob} be {values}" if obstacle.kind == "narrowed" else f"extend {knob} to {values}"
        now = self.family.members[obstacle.member].space.knobs[knob]
        return _how(knob, now), change + (f", and loosen {rules}" if rules else "")


def _reaches(knobs: Mapping[str, Knob | Rule], name: str, level: Level) -> bool:
    """Whether the knob has the level anywhere, constraints aside."""
    return Feasibility(knobs, [], lambda failure: True).allows({name: level})


def _how(name: str, knob: Knob | Rule) -> str:
    if isinstance(knob, Rule):
        return f"computes {name} at {knob.place}"
    if isinstance(knob, Choice):
        return f"draws only {name}={' or '.join(map(text_of, knob.ordered))}"
    return f"draws {name} from {knob!r}"


# Groups holes by the change that fills them: greedily, the change that fills most first.


def causes_of(family: Family, holes: Sequence[Cell]) -> tuple[Cause, ...]:
    obstacles = Obstacles(family)
    absent: dict[str, dict[Cell, list[int]]] = {}
    fills: dict[Obstacle, set[Cell]] = {}
    for hole in holes:
        near = _nearest(family, hole)
        if knob := _absent_knob(family, near):
            rest = tuple(number for number in hole if number not in family.grid.columns[knob])
            absent.setdefault(knob, {})[rest] = near[knob]
            continue
        for place, knob in _mildest(family, near):
            fills.setdefault(obstacles.of(place, knob, family.grid.wanted(hole)), set()).add(hole)
    causes = [_cause(family, obstacles, obstacle, cells) for obstacle, cells in _greedily(fills)]
    return (*causes, *(_absence(family, knob, rests) for knob, rests in absent.items()))


def _nearest(family: Family, hole: Cell) -> Near:
    """A hole is minimal, so there are such members for each of its knobs."""
    near = {}
    for number in hole:
        rest = family.grid.wanted(other for other in hole if other != number)
        near[family.grid.items[number][0]] = [at for at, member in enumerate(family.members) if member.draws(rest)]
    return near


def _mildest(family: Family, near: Near) -> list[tuple[int, str]]:
    """The changes to consider. A knob that many suites hold at one value is what each of them is about, so a forward
    suite is told to run backward only if nothing else would do."""
    costs: dict[tuple[int, str], int] = {}
    for knob, places in near.items():
        fixing = [member.fixes(knob) for member in family.members]
        costs |= {(place, knob): fixing[place] * sum(fixing) for place in places}
    least = min(costs.values(), default=0)
    return [change for change, cost in costs.items() if cost == least]


def _absent_knob(family: Family, near: Near) -> str | None:
    """A knob without a default that all the nearest members lack: then none of its values matters."""
    for knob, places in near.items():
        lacking = family.lacking(knob)
        if places and all(family.members[place] in lacking for place in places):
            return knob
    return None


def _greedily(fills: dict[Obstacle, set[Cell]]) -> Iterator[tuple[Obstacle, set[Cell]]]:
    while fills:
        best = min(fills, key=lambda one: (-len(fills[one]), len(one.rules), KINDS.index(one.kind), one.member))
        filled = fills[best]
        yield best, filled
        fills = {obstacle: left for obstacle, cells in fills.items() if (left := cells - filled)}


def _cause(family: Family, obstacles: Obstacles, obstacle: Obstacle, cells: set[Cell]) -> Cause:
    numbers = sorted({number for cell in cells for number in cell} & set(family.grid.columns[obstacle.knob]))
    fault, change = obstacles.words(obstacle, [family.grid.items[number][1] for number in numbers])
    holes = tuple(family.grid.spelled(cell) for cell in sorted(cells, key=lambda cell: (len(cell), cell)))
    return Cause(family.members[obstacle.member].name, obstacle.knob, fault, change, holes)


def _absence(family: Family, knob: str, rests: dict[Cell, list[int]]) -> Cause:
    """One hole for the knob, with whatever all the combinations that miss it have in common."""
    place = Counter(place for places in rests.values() for place in places).most_common(1)[0][0]
    common = tuple(set.intersection(*map(set, rests)))
    others = len(family.lacking(knob)) - 1
    fault = f"has no knob {knob}" + (f", like {others} more" if others else "") + ", and there is no default"
    change = f"add the knob {knob}, or give it a default= in the suites that have it"
    hole = family.grid.spelled(common) | {knob: ABSENT}
    return Cause(family.members[place].name, knob, fault, change, (hole,), tuple(map(family.grid.spelled, rests)))


# Finds the holes, smallest first: a combination is looked at only if all its parts can be drawn.


def find_holes(spaces: Iterable[tuple[str, Space]], strength: int, *, name: str = "") -> Holes:
    """The holes of up to `strength` knobs that the named spaces leave. `name` is their family's."""
    family = Family(list(spaces))
    grid, validity = family.grid, Validity(family)
    holes: list[Cell] = []
    undecided: list[Cell] = []
    invalid = 0
    drawn: dict[Cell, int] = {(): 2 ** len(family.members) - 1}
    for _ in range(grid.depth(strength)):
        parts, drawn = drawn, {}
        for cell in grid.larger(parts):
            if hopefuls := _hopefuls(family, cell, parts):
                drawn[cell] = hopefuls
            elif (objection := validity.objection(grid.wanted(cell))) is None:
                holes.append(cell)
            elif objection.gave_up:
                undecided.append(cell)
            else:
                invalid += 1
    lacking = {knob: tuple(member.name for member in family.lacking(knob)) for knob in grid.order}
    return Holes(
        family=name,
        suites=tuple(member.name for member in family.members),
        strength=strength,
        causes=causes_of(family, holes),
        drawn=len(drawn),
        invalid=invalid,
        absent={knob: suites for knob, suites in lacking.items() if suites and knob in grid.columns},
        undecided=tuple(map(grid.spelled, undecided)),
    )


def _hopefuls(family: Family, cell: Cell, parts: dict[Cell, int]) -> int:
    """A mask of the members that may draw `cell`, 0 if none does.

    It is exact for one knob. Beyond that, members are asked only until one says yes.
    """
    mask = -1
    for part in itertools.combinations(cell, len(cell) - 1):
        mask &= parts[part]
    unasked = mask
    while unasked:
        bit = unasked & -unasked
        unasked ^= bit
        member = family.members[bit.bit_length() - 1]
        if len(cell) > 1 and not member.feasibility.goals:
            break
        if not member.draws(family.grid.wanted(cell)):
            mask ^= bit
        elif len(cell) > 1:
            break
    return mask
