"""Holes: the smallest valid combinations of levels that none of several spaces can draw. No kernel is run."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import text_of
from kernvet.space.family import Family, Member, Validity
from kernvet.space.knobs import Choice, Knob
from kernvet.space.levels import Cell, Feasibility, Level, Wanted, is_among
from kernvet.space.rules import Rule
from kernvet.space.space import Space

Combination = dict[str, Any]  # from knob to a spelled value, "low", "high", "interior" or ABSENT

ABSENT = "absent"  # stands for every value of a knob that has no default, where the suites that could draw it lack it
KINDS = ("narrowed", "ruled", "short", "lacking")  # from the smallest change to the largest
Near = dict[str, list[int]]  # for each knob of a hole, the members that draw the rest of it
__all__ = ["ABSENT", "Cause", "Holes", "find_holes"]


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
