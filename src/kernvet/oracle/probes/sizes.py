"""Chooses the other sizes: the most telling first, each with the other sizes shrunk as far as it needs."""

import math
from collections.abc import Callable, Iterator

from kernvet.core.case import Case, spell_sizes
from kernvet.oracle.cases import Cases
from kernvet.oracle.requests import Axis, Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.sizes.axes import Sizes, Sizing
from kernvet.oracle.sizes.reduction import halves
from kernvet.oracle.staged import Staged

SMALL_SHARE = 1 / 8  # of a case's work: the other sizes are shrunk until the problem costs this
SMALL_FLOOR, LEAST_TILE, LEAST_COUNT = 32, 16, 2  # they keep their divisibility, and stay what kernels take
EDGES = (2**16, 2**15, 2**13, 2**12, 2**11, 2**10, 2**9, 2**8, 2**7, 2**6)  # index types, grid limits and tiles
COMMON_TILE = 256
HALF_COUNTS = 2**11  # float16 counts exactly up to here; and a quadratic kernel still gets this far
TOTAL_CASES = 12.0  # all cases together may cost this many times a case's work, or GIVEN_CASES times the given
GIVEN_CASES = 4.0
CASE_OVERHEAD = 1 / 5  # of a case's work, for loading both sides
WEIGHED_BLOCK = 64  # rows: gradients of weights are added up in blocks of fewer


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    return cases.vetted(case, [(label(case), Runner(cases.reference, cases.draws(0), {}))])


def label(case: Case) -> str:
    return case.name.replace(",", ", ")


def plan(cases: Cases, probe: str) -> Plan:
    sizing, names, left_out = cases.sizing, list[str](), list[str]()
    budget = max(TOTAL_CASES * sizing.case_work, GIVEN_CASES * sizing.full.work)
    for sizes in _Chooser(sizing).in_order():
        name = spell_sizes(sizing.changes(sizes))
        if not name or name in names or name in left_out:
            continue
        if budget <= 0:
            left_out.append(name)
        elif found := sizing.accepted(sizes):
            budget -= found.work + CASE_OVERHEAD * sizing.case_work
            names.append(name)
    return Plan(names, left_out=left_out, axes=sizing.axes, reason="the problem has no size that can change")


def for_gradients(sizing: Sizing) -> list[str]:
    """All sizes odd; and each count of items past a block, where a weight's gradient is summed in parts."""
    chooser = _Chooser(sizing)
    beyond = (chooser.with_others(axis, _past(axis, max(axis.given, WEIGHED_BLOCK))) for axis in sizing.axes)
    options = (sizes for sizes in (chooser.together(odd_below), *beyond) if sizing.accepted(sizes))
    return [name for name in dict.fromkeys(spell_sizes(sizing.changes(sizes)) for sizes in options) if name]


def least(sizing: Sizing) -> Sizes:
    return _Chooser(sizing).least


def _is_prime(number: int) -> bool:
    return number > 2 and all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def odd_below(axis: Axis, value: int | None = None) -> int:
    """A prime number of steps, a little under the value; 3 steps if there is no such."""
    steps = (value or axis.given) // axis.step
    return axis.step * next((n for n in range(steps * 7 // 8, 2, -1) if _is_prime(n)), 3 if steps != 3 else 5)


def _past(axis: Axis, edge: int) -> int:
    return (edge // axis.step + 1) * axis.step


def _power_from(value: int) -> int:
    return 1 << (value - 1).bit_length()


class _Chooser:
    def __init__(self, sizing: Sizing) -> None:
        self.sizing, self.axes = sizing, sizing.axes
        enough = SMALL_SHARE * sizing.case_work
        self.small = self._shrunk(dict(sizing.given), lambda axis: SMALL_FLOOR, enough)
        self.small = self._shrunk(self.small, lambda axis: 2 * LEAST_COUNT if axis.leading else LEAST_TILE, 4 * enough)
        self.tiny = self._shrunk(self.small, lambda axis: LEAST_COUNT if axis.leading else LEAST_TILE, 0)
        self.least = self._shrunk(self.tiny, lambda axis: LEAST_COUNT, 0)

    def _shrunk(self, sizes: Sizes, floor: Callable[[Axis], int], enough: float) -> Sizes:
        """Halve the largest size, again and again. Where no work is little enough, go straight to each floor."""
        free = list(self.axes)
        while free and (found := self.sizing.accepted(sizes)) and found.work > enough:
            axis = max(free, key=lambda axis: sizes[axis.names[0]])
            value, lower = sizes[axis.names[0]], []
            while value // 2 >= floor(axis) and (value := halves(value)[-1] // axis.step * axis.step):
                lower.append(value)
            tries = (sizes | axis.at(value) for value in (lower[:1] if enough else reversed(lower)))
            smaller = next(filter(self.sizing.accepted, tries), None)
            sizes, free = smaller or sizes, free if smaller and enough else [a for a in free if a is not axis]
        return sizes

    def with_others(self, axis: Axis, value: int) -> Sizes:
        """The others as large as a case can afford, among the ways to shrink them that the reference accepts."""
        small, tiny, given = (others | axis.at(value) for others in (self.small, self.tiny, self.sizing.given))
        if self.sizing.accepted(small, self.sizing.case_work / 2):
            return small
        return next(filter(self.sizing.accepted, (tiny, small)), given)

    def largest(self, axis: Axis, edges: tuple[int, ...]) -> Sizes:
        options = (o | axis.at(_past(axis, e)) for e in edges if e > axis.given for o in (self.tiny, self.least))
        return next((sizes for sizes in options if self.sizing.accepted(sizes, self.sizing.case_work)), {})

    def past_short_indices(self, axis: Axis) -> Sizes:
        """This edge is worth more work than the others, though a candidate may not reach it."""
        sizes = self.least | axis.at(_past(axis, 2**15))
        return sizes if axis.given <= 2**15 and self.sizing.accepted(sizes) else {}

    def together(self, choose: Callable[[Axis, int], int], distinct: bool = True) -> Sizes:
        """Each size that the reference lets change along with those before it."""
        sizes, taken = self.small, set[int]()
        for axis in self.axes:
            value = choose(axis, self.small[axis.names[0]])
            while distinct and value in taken:
                value += 2 * axis.step
            if self.sizing.accepted(sizes | axis.at(value)):
                sizes, taken = sizes | axis.at(value), taken | {value}
        return sizes

    def in_order(self) -> Iterator[Sizes]:
        axes, each = self.axes, self.with_others
        yield self.together(odd_below)
        yield from (each(axis, _past(axis, _power_from(axis.given + 1))) for axis in axes)
        yield self.together(lambda axis, value: axis.step, distinct=False)
        yield from (each(axis, odd_below(axis)) for axis in axes)
        yield from (self.largest(axis, EDGES) for axis in axes)
        yield from (each(axis, axis.step) for axis in axes)
        yield from (each(axis, _past(axis, LEAST_TILE)) for axis in axes)
        yield from (self.largest(axis, EDGES[EDGES.index(COMMON_TILE) :]) for axis in axes)
        yield from (each(axis, _power_from(axis.given + 1)) for axis in axes)
        yield self.together(lambda axis, value: value + axis.step)
        yield from (each(axis, _power_from(axis.given) - axis.step) for axis in axes if axis.given > 2 * axis.step)
        yield from (each(axis, 3 * axis.step) for axis in axes)
        yield from (self.past_short_indices(axis) for axis in axes)
        yield from (self.largest(axis, (HALF_COUNTS,)) for axis in axes)
        yield from (each(axis, axis.given + 4 * axis.step) for axis in axes)  # gets past a refusal of unaligned rows
