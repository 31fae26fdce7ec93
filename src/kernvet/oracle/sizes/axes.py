"""Which of a problem's constants are sizes, and which values of them the reference accepts."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from kernvet.oracle.reference import Reference
from kernvet.oracle.requests import Axis
from kernvet.oracle.sizes.cost import Measure, measure
from kernvet.oracle.sizes.reduction import DEPTH, halves
from kernvet.oracle.staged import Unusable
from kernvet.problems.listing import INLINE, value_of
from kernvet.tensors.trees import leaves

Sizes = dict[str, int]

CASE_WORK = 2**20  # what a case may cost, unless the problem as given costs more
HEADROOM = 2.5  # times the given work: enough to double one size
MOST_CONSTANTS = 12  # each costs several runs to understand
MOST_STEPS = 8
PAST_INT32 = 2**31 * 9 // 8  # elements: the last program begins beyond the edge, and none wraps back into its tensor
LEAST_OUTPUT_SIZE = 5  # a smaller constant that only shapes the output is an axis
# Init arguments that shape no tensor, but say how an axis is divided.
PARTS = re.compile(r"window|chunk|block|group|head|segment|span", re.IGNORECASE)
# A kernel is written for one geometry, as it is for one formula.
GEOMETRY = re.compile(r"kernel|stride|pad|dilation|pool|factor|expand|ratio|seed", re.IGNORECASE)


class Sizing:
    def __init__(self, reference: Reference, capacity: float) -> None:
        problem = reference.problem
        chosen = {name: value_of(text) for name, text in problem.overrides.items() if name in reference.source.sizes}
        self.given = {
            n: size for n, size in (reference.source.sizes | chosen).items() if type(size) is int and size > 0
        }
        self.reference, self.case_work = reference, CASE_WORK * capacity
        self._measures: dict[frozenset[tuple[str, int]], tuple[float, Measure | None]] = {}
        self.full = self.measure({}, math.inf) or Measure(math.inf)
        self.cap = HEADROOM * max(self.case_work, self.full.work)

    def changes(self, sizes: Mapping[str, int]) -> Sizes:
        return {name: sizes[name] for name, size in self.given.items() if sizes.get(name, size) != size}

    def measure(self, sizes: Mapping[str, int], cap: float) -> Measure | None:
        key = frozenset(self.changes(sizes).items())
        tried, found = self._measures.get(key, (0.0, Measure(math.inf)))
        if found and found.work == math.inf and cap > tried:
            found = measure(self.reference.opener, self.reference.problem.at(dict(key)), cap, self.reference.device)
            self.reference.source.activate()
            self._measures[key] = cap, found
        return found

    def accepted(self, sizes: Mapping[str, int], cap: float | None = None) -> Measure | None:
        """Not raising is not enough: a size of 1 can be squeezed away, and a division can leave nothing."""
        found = self.measure(sizes, cap := cap or self.cap)
        if found is None or found.work > cap:
            return None
        same_ranks = list(map(len, found.outputs)) == list(map(len, self.full.outputs))
        emptied = any(0 in shape for shape in (*found.inputs, *found.weights, *found.outputs))
        return found if same_ranks and not (emptied and all(all(s) for s in self.full.inputs)) else None

    def require(self, sizes: Mapping[str, int]) -> None:
        if unknown := sorted(set(sizes) - set(self.given)):
            raise Unusable(f"the problem has no size {unknown[0]}")
        if not self.accepted(sizes):
            too_large = (found := self.measure(sizes, self.cap)) and found.work > self.cap
            raise Unusable("it is too large to judge" if too_large else "the reference does not accept it")

    @cached_property
    def axes(self) -> list[Axis]:
        literals = {f"{INLINE}{value}]" for value in _literals(self.reference.built.model)}  # the model knows them too
        names = [name for name in self.given if not DEPTH.search(name) and name not in literals][:MOST_CONSTANTS]
        moved = {name: self._moved((name,)) for name in names}
        groups: list[tuple[str, ...]] = [(name,) for name in names if moved[name]]
        for size in dict.fromkeys(self.given[name] for name in names if not moved[name]):
            if len(tied := tuple(n for n in names if not moved[n] and self.given[n] == size)) > 1:
                groups.append(tied)
        found = ((group, self._moved(group)) for group in groups)
        return [self._axis(group, other) for group, other in found if other and self._is_size(group, other)]

    def _moved(self, names: tuple[str, ...]) -> Measure | None:
        size = self.given[names[0]]
        values = [*(halves(size)[-1:] if size > 3 else []), 2 * size]
        return next(filter(None, (self.accepted(dict.fromkeys(names, value)) for value in values)), None)

    def _is_size(self, names: tuple[str, ...], other: Measure) -> bool:
        if other.inputs != self.full.inputs and (other.init == self.full.init or not GEOMETRY.search(names[0])):
            return True
        shapes_output = other.outputs != self.full.outputs and self.given[names[0]] >= LEAST_OUTPUT_SIZE
        divides = other.init != self.full.init and bool(PARTS.search(names[0]))
        return not GEOMETRY.search(names[0]) and (other.weights != self.full.weights or shapes_output or divides)

    def _axis(self, names: tuple[str, ...], other: Measure) -> Axis:
        live = (other.init, other.weights) == (self.full.init, self.full.weights)
        pairs = [(a, b) for a, b in zip(self.full.inputs, other.inputs, strict=False) if a != b]
        axis = Axis(names, self.given[names[0]], 1, live and all(a[1:] == b[1:] for a, b in pairs), live)
        accepted = (step for step in _divisors(axis.given) if self.accepted(axis.at(_neighbour(axis.given, step))))
        return replace(axis, step=next(accepted, axis.given))


def enlarged(axes: Sequence[Axis], sizes: Mapping[str, int], elements: Callable[[Sizes], tuple[int, int]]) -> Sizes:
    """`sizes`, with a count of items raised until an input is well past 2^31 elements. Empty if one is already.

    `elements` are those of the largest input, and those that cannot be left blank.
    """
    if not (leading := [axis for axis in axes if axis.leading]):
        return {}
    before, real = elements(dict(sizes))
    if not 0 < before <= 2**31 or real > CASE_WORK:
        return {}
    for axis in leading:
        value = sizes.get(axis.names[0], axis.given)
        after, real_after = elements({**sizes, **axis.at(2 * value)})
        if after > before and real_after == real:
            factor = math.ceil((PAST_INT32 / before) ** (1 / math.log2(after / before)))
            return {**sizes, **axis.at(value * factor)}
    return {}


def _literals(model: object) -> set[object]:
    codes = [method.__code__ for method in vars(type(model)).values() if hasattr(method, "__code__")]
    return {leaf for code in codes for _, leaf in leaves(code.co_consts, "")}


def _divisors(size: int) -> Iterator[int]:
    yield from [step for step in range(1, min(size, 512) + 1) if size % step == 0][:MOST_STEPS]


def _neighbour(size: int, step: int) -> int:
    """Small sizes go up: a reference can accept 1, 2 or 3 by broadcasting, where it refuses their like."""
    return size - step if size > 8 * step else size + step
