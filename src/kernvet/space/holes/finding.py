"""Finds the holes, smallest first: a combination is looked at only if all its parts can be drawn."""

import itertools
from collections.abc import Iterable

from kernvet.space.covering.grid import Cell
from kernvet.space.holes.causes import causes_of
from kernvet.space.holes.family import Family
from kernvet.space.holes.found import Holes
from kernvet.space.holes.validity import Validity
from kernvet.space.space import Space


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
