"""Cuts a problem's sizes until it can be judged here: batch-like sizes first, then always the largest."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

from kernvet.backends.devices import Device
from kernvet.oracle.sizes.cost import Cost, Scales
from kernvet.problems.formats import reducible
from kernvet.problems.pair import Problem
from kernvet.problems.source import Opener
from kernvet.process.tree import machine_memory

Sizes = dict[str, int]

FLOORS = (256, 64, 16, 4, 2)  # all sizes come down to one before any goes below it, so that tiles stay spanned
LEAST_BATCH = 2  # 1 would hide every fault in stepping from one item to the next
SMALL_ARGUMENT = 16  # an init argument below this is a kernel size, a stride or an axis
LEAST_GROUP = 8  # channels in a group or a head; a norm over fewer is degenerate
LEAST_NORMED = 16  # values for a batch norm's statistics; with fewer, each layer magnifies rounding many times
WORTHWHILE = 0.95  # a step must cut the work to this share, or the size was not what makes the problem large
NEARLY_SMALLEST = 1.5
NARROW, WIDE_ENOUGH = 16, 32  # a matrix unit takes no width below the first
DEPTH = re.compile(r"layers(?!_)|blocks", re.IGNORECASE)
GROUP_COUNT = re.compile(r"group|heads|n_?head", re.IGNORECASE)
# On a CPU:
AS_GIVEN = 2**25  # up to here a problem is judged at its own sizes, in about half a minute
REDUCED = 2**22  # a larger one is cut to this, and judged in a few seconds
ONE_CASE = 2**28  # what a single case may cost, to confirm a failure
WHOLE = 2**30  # a reduced problem is still run once as given, up to here
WHOLE_BYTES = 24  # of the machine's memory, for each unit of that run's work
UTMOST = 2**31  # where nothing can be cut, a few cases are run up to here

# On a GPU the same sizes are chosen, since the host makes the values and carries them. Its memory bounds the rest.
ENVELOPE_BYTES = 96  # of the device's, for each element that a call holds at once: it is some float64 copies
HOST_BYTES = 32  # and of the host's
UTMOST_ON_A_GPU = 2**36  # some seconds for each shadow run

MOST_REFUSALS = 4  # by real runs, of sizes that ran on the meta device


def halves(size: int) -> list[int]:
    """About half. First a value with the same powers of two as far as they fit, or an odd one for an odd one."""
    half = size // 2
    if size % 2:
        return [half | 1] if half > 1 else [2]
    step = min(size & -size, 1 << (half.bit_length() - 1))
    return list(dict.fromkeys([half // step * step if half % step and half > 8 * step else half, half]))


class Reduction:
    def __init__(self, given: Mapping[str, int], scales: Scales) -> None:
        self.given = {name: size for name, size in given.items() if size > LEAST_BATCH}
        self._scales = scales
        self._costs: dict[frozenset[tuple[str, int]], Cost | None] = {}
        self.full = scales.full

    def cost(self, sizes: Sizes) -> Cost | None:
        """None if the reference does not run at these sizes."""
        cut = self.cut(sizes)
        if (key := frozenset(cut.items())) not in self._costs:
            try:
                cost = self._scales.weigh(cut) if cut else self.full
                emptied = cost.emptied and not self.full.emptied and self.full.stopped_at is None
                self._costs[key] = cost if cost.stopped_at in (None, self.full.stopped_at) and not emptied else None
            except Exception:
                self._costs[key] = None
        return self._costs[key]

    def cut(self, sizes: Sizes) -> Sizes:
        return {name: size for name, size in sizes.items() if size != self.given[name]}

    def work(self, sizes: Sizes) -> float:
        return cost.work if (cost := self.cost(sizes)) else float("inf")

    @cached_property
    def _effects(self) -> dict[str, Cost]:
        """What halving each size alone changes, whether or not the reference then runs."""
        effects = {}
        for name, size in self.given.items():
            try:
                effects[name] = self._scales.outline({name: halves(size)[-1]})
            except Exception:
                effects[name] = Cost(self.full.work, self.full.shapes, "", "raised")
        return effects

    @cached_property
    def arguments(self) -> set[str]:
        return {name for name, cost in self._effects.items() if cost.init != self.full.init}

    @cached_property
    def batch(self) -> str | None:
        """The size that only counts items: it is the first axis of the inputs that it touches, and nothing else."""
        found = []
        for name, cost in self._effects.items():
            pairs = [(a, b) for a, b in zip(self.full.shapes, cost.shapes, strict=False) if a != b]
            leads = pairs and all(a[1:] == b[1:] for a, b in pairs) and name not in self.arguments
            found += [name] if pairs and (leads or "batch" in name.lower()) else []
        found.sort(key=lambda name: "batch" not in name.lower())
        return next((name for name in found if self._takes_less(name)), None)

    def _takes_less(self, name: str) -> bool:
        """The least is tried first, since its cost is needed anyway."""
        return any(self.cost({name: size}) for size in (LEAST_BATCH, halves(self.given[name])[-1]))

    def batch_cuts(self) -> list[Sizes]:
        """The given sizes with ever smaller batches."""
        cuts, size = [], self.given[self.batch] if self.batch else 0
        while self.batch and size > LEAST_BATCH:
            size = halves(size)[-1]
            cuts.append({self.batch: max(size, LEAST_BATCH)})
        return cuts

    def refuse(self, sizes: Sizes) -> None:
        """The reference does not run at these sizes after all."""
        self._costs[frozenset(self.cut(sizes).items())] = None

    def fit(self, budget: float, *, eager: bool = False) -> Sizes:
        """Sizes within the budget, or the smallest there are. If `eager`, take even steps that save little."""
        cuts = self.batch_cuts()
        while cuts and not self.cost(cuts[-1]):
            cuts.pop()
        if cuts and self.work(cuts[-1]) <= budget:
            return self._largest_within(cuts, budget)
        sizes = dict(self.given)
        if cuts and max(map(len, self.full.shapes), default=0) > 2:  # rows of a matrix are tiled
            sizes |= cuts[-1]
        path = [sizes]
        for floor in FLOORS:
            while self.work(sizes) > budget:
                enough = self.work(sizes) * (1.0 if eager else WORTHWHILE)
                cheaper = (step for step in self._steps(sizes, floor) if self.work(step) < enough)
                smaller = next((step for step in cheaper if self._keeps_norms(step, sizes)), None)
                if smaller is None:
                    break
                path.append(sizes := smaller)
        if self.work(sizes) > budget and not eager:  # what is left cannot be cut, so the last steps gained little
            sizes = next(step for step in path if self.work(step) <= NEARLY_SMALLEST * self.work(sizes))
        return self.cut(sizes if eager else self._widened(sizes, path, budget))

    def _widened(self, sizes: Sizes, path: list[Sizes], budget: float) -> Sizes:
        """Widths go back up where they only came down beside an equal size, as with a recurrent layer's length."""
        narrow = [n for n in self.arguments if sizes[n] < NARROW and path[0][n] >= WIDE_ENOUGH]
        wider = sizes | {n: min(step[n] for step in path if step[n] >= WIDE_ENOUGH) for n in narrow}
        return wider if self.work(wider) <= min(budget, NEARLY_SMALLEST * self.work(sizes)) else sizes

    def _keeps_norms(self, step: Sizes, before: Sizes) -> bool:
        new, old = (cost.fewest_normed if (cost := self.cost(sizes)) else 0 for sizes in (step, before))
        return new >= min(LEAST_NORMED, old)

    def _largest_within(self, cuts: list[Sizes], budget: float) -> Sizes:
        best = cuts[-1]
        for cut in reversed(cuts):
            if self.work(cut) > budget:
                break
            best = cut
        return best

    def _steps(self, sizes: Sizes, floor: int) -> Iterator[Sizes]:
        """Ways to halve a size, largest first. Equal sizes move together if they can."""
        movable = [n for n, size in sizes.items() if size // 2 >= floor and not self._is_setting(n)]
        for size in sorted({sizes[name] for name in movable}, reverse=True):
            equal = [name for name in movable if sizes[name] == size]
            for names in [equal, *([[name] for name in equal] if len(equal) > 1 else [])]:
                for half in halves(size):
                    step = sizes | dict.fromkeys(names, half)
                    if groups := self._fewer_groups(sizes, names, half):
                        yield step | groups
                    yield step

    def _is_setting(self, name: str) -> bool:
        return name in self.arguments and (
            self.given[name] < SMALL_ARGUMENT or bool(GROUP_COUNT.search(name) or DEPTH.search(name))
        )

    def _fewer_groups(self, sizes: Sizes, names: list[str], width: int) -> Sizes:
        if not self.arguments & set(names):
            return {}
        counts = {n: size for n, size in sizes.items() if GROUP_COUNT.search(n) and sizes[names[0]] % size == 0}
        return {n: size // 2 for n, size in counts.items() if width < LEAST_GROUP * size and size % 2 == 0 and size > 2}


# What the device can afford, in the work that cost.py counts. A check makes about sixty shadow runs.


class Budget:
    def __init__(self, problem: Problem, device: Device, opener: Opener) -> None:
        given = reducible(problem)
        pinned = {name for name in given if {name, name.partition("[")[0]} & set(problem.overrides)}
        free = {name: size for name, size in given.items() if isinstance(size, int) and name not in pinned}
        self._scales = Scales(problem, AS_GIVEN, device.reference_device, opener)
        self.reduction, self.capacity = Reduction(free, self._scales), device.capacity
        self._device, self._refusals = device, 0
        self.on_host = device.reference_device == "cpu"

    def affords(self, sizes: Sizes, most: float = UTMOST) -> bool:
        """An envelope at these sizes. `most` is the work that a CPU may spend on it."""
        cost = self.reduction.cost(sizes)
        if self.on_host or cost is None or cost.stopped_at or self.work(sizes) <= AS_GIVEN:
            return self.work(sizes) <= most
        elements = min(self._device.room() / ENVELOPE_BYTES, machine_memory() / HOST_BYTES)
        return cost.held.elements <= elements and cost.work <= UTMOST_ON_A_GPU

    def work(self, sizes: Sizes) -> float:
        return self.reduction.work(sizes) / self.capacity

    def fit(self, work: float, *, eager: bool = False) -> Sizes:
        search = partial(self.reduction.fit, work * self.capacity, eager=eager)
        while self._refused(sizes := search()) and self._refusals < MOST_REFUSALS:
            self._refusals += 1
            self.reduction.refuse(sizes)
        return sizes

    def _refused(self, sizes: Sizes) -> bool:
        """Meta kernels check less than real ones, and know no values."""
        cost = self.reduction.cost(sizes)
        unproved = sizes and cost and not cost.real and self.work(sizes) <= UTMOST
        return bool(unproved) and self._scales.refuses(sizes, UTMOST * self.capacity)

    def sizes(self) -> Sizes:
        return {} if self.work({}) <= AS_GIVEN else self.fit(REDUCED)

    def share_of(self, sizes: Sizes, share: float) -> Sizes:
        return self.fit(self.work(sizes) * share, eager=True)

    def reaches(self, host_bytes: int, *, confirming: bool) -> bool:
        """Whether the given size is run. On a GPU, that is tried unless it surely cannot be held."""
        if self.on_host:
            return bool(self.chunk(confirming=confirming))
        held = self.reduction.full.held
        on_device = 2 * held.weights + held.inputs + held.outputs
        on_host = 3 * held.weights + held.inputs + 5 * held.outputs  # a timing may keep three, while two are in transit
        return on_device <= self._device.room() and on_host <= host_bytes

    def chunk(self, *, confirming: bool = True) -> Sizes:
        """The batch at which the given size is judged in chunks; empty if it cannot be. A failure is worth more."""
        cuts, work = self.reduction.batch_cuts(), self.reduction.work({})
        if self.on_host and (self.work({}) > WHOLE or work * WHOLE_BYTES > machine_memory()):
            return {}
        fitting = [cut for cut in cuts if self.work(cut) <= REDUCED]
        most = ONE_CASE if confirming else AS_GIVEN
        return fitting[0] if fitting else cuts[-1] if cuts and self.affords(cuts[-1], most) else {}

    def batch_cuts(self) -> list[Sizes]:
        """The given sizes with only the batch cut, where one case is affordable: largest first."""
        cuts: list[Sizes] = []
        for cut in reversed(self.reduction.batch_cuts()):
            if not (self.affords(cut, ONE_CASE) if len(cuts) < 2 else self.work(cut) <= AS_GIVEN):
                break
            cuts.insert(0, cut)
        return cuts
