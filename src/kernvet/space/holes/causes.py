"""Groups holes by the change that fills them: greedily, the change that fills most first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kernvet.space.covering.grid import Cell
from kernvet.space.holes.family import Family
from kernvet.space.holes.found import ABSENT, Cause
from kernvet.space.holes.obstacles import KINDS, Obstacle, Obstacles

Near = dict[str, list[int]]  # for each knob of a hole, the members that draw the rest of it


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
