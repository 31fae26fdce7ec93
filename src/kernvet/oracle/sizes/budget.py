"""What the device can afford, in the units of counting.py. A check makes about sixty shadow runs."""

from collections.abc import Mapping
from functools import partial

from kernvet.oracle.sizes.cost import Scales
from kernvet.oracle.sizes.reduction import Reduction, Sizes
from kernvet.problems import constants, source
from kernvet.problems.definitions.documents import is_json
from kernvet.problems.definitions.loading import workload_of
from kernvet.problems.files import LENT
from kernvet.problems.pair import Problem
from kernvet.runtime.devices import Device
from kernvet.runtime.reaping import machine_memory

# On a CPU:
AS_GIVEN = 2**25  # up to here a problem is judged at its own sizes, in about half a minute
REDUCED = 2**22  # a larger one is cut to this, and judged in a few seconds
ONE_CASE = 2**28  # what a single case may cost, to confirm a failure
WHOLE = 2**30  # a reduced problem is still run once as given, up to here
WHOLE_BYTES = 24  # of the machine's memory, for each unit of that run's work
UTMOST = 2**31  # where nothing can be cut, a few cases are run up to here

MOST_REFUSALS = 4  # by real runs, of sizes that ran on the meta device


def _constants(problem: Problem) -> Mapping[str, int | str]:
    if problem.path in LENT or problem.suite is not None:  # a call or a config is never cut
        return {}
    return workload_of(problem).sizes if is_json(problem.path) else constants.givens(source.parse(problem.path))


class Budget:
    def __init__(self, problem: Problem, device: Device) -> None:
        given = _constants(problem)
        pinned = {name for name in given if {name, name.partition("[")[0]} & set(problem.overrides)}
        free = {name: size for name, size in given.items() if isinstance(size, int) and name not in pinned}
        self._scales = Scales(problem, AS_GIVEN, device.reference_device)
        self.reduction, self.capacity = Reduction(free, self._scales), device.capacity
        self._refusals = 0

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

    def chunk(self) -> Sizes:
        """The batch at which the given size is judged in chunks; empty if it cannot be."""
        cuts, work = self.reduction.batch_cuts(), self.reduction.work({})
        if self.work({}) > WHOLE or work * WHOLE_BYTES > machine_memory():
            return {}
        fitting = [cut for cut in cuts if self.work(cut) <= REDUCED]
        return fitting[0] if fitting else cuts[-1] if cuts and self.work(cuts[-1]) <= AS_GIVEN else {}

    def batch_cuts(self) -> list[Sizes]:
        """The given sizes with only the batch cut, where one case is affordable: largest first."""
        cuts: list[Sizes] = []
        for cut in reversed(self.reduction.batch_cuts()):
            if self.work(cut) > (ONE_CASE if len(cuts) < 2 else AS_GIVEN):
                break
            cuts.insert(0, cut)
        return cuts
