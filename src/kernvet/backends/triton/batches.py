"""Runs many programs of a launch in step, along the first axis of every array.

That is an attempt, kept only if it has done what running them one at a time would: no fault, no element shared with
a store, no refusal by the budget. Otherwise it is undone, and the scheduler runs those programs.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernvet.backends.meter import PROGRAM
from kernvet.backends.triton import atomics
from kernvet.backends.triton.device import Divergence, Handover, Program, TooWide, device
from kernvet.backends.triton.errors import forget
from kernvet.backends.triton.ledger import Ledger, Unmarked
from kernvet.backends.triton.loops import SAMPLE
from kernvet.backends.triton.regions import regions_of
from kernvet.core.aborts import Abort

MAX_LANES = 2**18  # of one value, over all the programs of a batch: larger arrays fall out of the processor's cache
MAX_PROGRAMS = 1024  # of a batch: by then Python's share of the time is gone
MAX_SPLITS = 12  # each starts its programs again, so those that keep diverging then run singly
REMEMBERED_VARIANTS = 1024  # an autotuner may have hundreds
KEPT_BYTES = 48 * 2**20  # room for the live values of a batch


class _Costly(Handover):
    """The budget might refuse the launch, and only the scheduler can say with what projection."""


@dataclass
class _Habits:
    """What earlier launches of a variant have taught. It saves false starts, and decides nothing."""

    lanes: int = 1  # of its largest block
    stored: set[str] = field(default_factory=set)  # the arguments that it writes to


@functools.lru_cache(REMEMBERED_VARIANTS)
def _habits(kernel: Any, constants: tuple[int, ...]) -> _Habits:
    return _Habits()


@functools.cache
def keep_freed_memory() -> None:
    """glibc gives memory back, to fault it in again, unless it is less than twice the largest block yet freed."""
    np.empty(KEPT_BYTES // 2, np.uint8)


class Batch:
    """Programs that run in step. It stands in for their budget, too."""

    def __init__(self, ids: np.ndarray, numbers: np.ndarray, ledger: Ledger, allowed: float) -> None:
        self.width, self.numbers, self.ledger = len(ids), numbers, ledger
        self.trail = np.zeros(self.width, np.uint64)
        self.spared = np.zeros(self.width, np.int64)  # the ticks by which each falls short of `device.ticks`
        self.projected = 0  # the most that a loop has projected for one program
        self.updates: list[atomics.Updates] = []
        self.deferred = 0  # lanes in those, and in the chunk's earlier batches
        self._ids, self._allowed = ids, allowed

    def index(self, axis: int) -> np.ndarray:
        along = self._ids // (1, device.grid[0], device.grid[0] * device.grid[1])[axis] % device.grid[axis]
        return (along if np.count_nonzero(along != along[0]) else along[:1]).astype(np.int32)

    def charge(self, ticks: np.ndarray) -> None:
        """For work that differs between programs."""
        most = ticks.item(ticks.argmax())
        device.ticks += most
        self.spared += most - ticks

    def check(self) -> None:
        if device.ticks > self._allowed:
            raise _Costly

    def loop_will_cost(self, ticks: int) -> None:
        self.projected = max(self.projected, device.ticks + ticks)
        if self.projected > self._allowed:
            raise _Costly


class Batches:
    """The batches of one launch. A chunk is the next few programs in order, and is kept or undone as a whole."""

    def __init__(
        self, kernel: Any, values: dict[str, Any], body: Callable[[], object], programs: Sequence[int]
    ) -> None:
        self._body, self._programs, self._regions = body, programs, regions_of(values)
        self._habits = _habits(kernel, tuple(value for value in values.values() if type(value) is int))
        self._ledger = Ledger(self._regions, self._habits.stored, len(programs))
        keep_freed_memory()
        self._resume: int | None = 0  # the first program for which a batch may be tried again
        self._is_sampled = False  # whether the budget has seen enough programs to have refused a uniform launch

    def run_next(self, begun: int) -> int:
        """Runs some programs after the first `begun`, and says how many. With none, it is the scheduler's turn."""
        if self._resume is None or begun < self._resume or self._width(begun) < 2:
            return 0
        done = self._attempt(begun, is_revocable=False)
        self._ledger.commit()
        return done

    def run_all(self) -> bool:
        """All or none. If all, then no two programs of the launch conflict."""
        begun = 0
        while begun < len(self._programs):
            if not (done := self._attempt(begun, is_revocable=True)):
                self._ledger.undo()
                return False
            begun += done
        return True

    def _width(self, begun: int) -> int:
        """Chunks are of even size, so that the last is no mere remnant."""
        left, most = len(self._programs) - begun, max(1, min(MAX_LANES // self._habits.lanes, MAX_PROGRAMS))
        return -(-left // -(-left // most))

    def _attempt(self, begun: int, *, is_revocable: bool) -> int:
        checkpoint, flags = self._ledger.checkpoint(), (device.tf32, device.float_atomics)
        while True:
            try:
                return self._run_chunk(begun, self._width(begun))
            except (Handover, Abort, Exception) as reason:
                forget(reason)
                self._ledger.undo(checkpoint)
                device.tf32, device.float_atomics = flags
                if not self._learn(reason, begun, is_revocable):
                    return 0

    def _learn(self, reason: BaseException, begun: int, is_revocable: bool) -> bool:
        """Whether to try the same programs again."""
        if isinstance(reason, TooWide):
            self._habits.lanes = reason.lanes
            return True
        if isinstance(reason, Unmarked) and not (is_revocable and begun):
            self._ledger = Ledger(self._regions, self._habits.stored, len(self._programs))
            return True
        self._resume = begun + SAMPLE if isinstance(reason, _Costly) and not self._is_sampled else None
        self._is_sampled = True
        return False

    def _run_chunk(self, begun: int, width: int) -> int:
        costs, projections = np.zeros((2, width), np.int64)
        updates: list[atomics.Updates] = []
        for members, batch, ticks in self._run_groups(begun, width):
            costs[members], projections[members] = ticks - batch.spared, batch.projected
            updates += batch.updates
        if not device.budget.would_allow(costs.tolist(), projections.tolist()):
            raise _Costly
        atomics.apply(updates)
        device.budget.programs_finished(costs.tolist())
        return width

    def _run_groups(self, begun: int, width: int) -> Iterator[tuple[np.ndarray, Batch, int]]:
        """Programs that diverge are undone, and start again in groups that agree at that point."""
        ids = np.array(self._programs[begun : begun + width], np.int64)
        numbers = np.arange(begun + 1, begun + width + 1, dtype=self._ledger.numbering)
        groups, deferred = [(np.arange(width), 0)], 0
        while groups:
            members, splits = groups.pop()
            # Until a sample has passed, it is quicker to let the scheduler refuse a launch than to run a chunk of it.
            sharing = len(members) if self._is_sampled or begun or splits else len(self._programs)
            batch = Batch(ids[members], numbers[members], self._ledger, device.budget.left() / sharing)
            batch.deferred, checkpoint = deferred, self._ledger.checkpoint()
            try:
                ticks = self._run(batch, sys.maxsize if width == 1 else MAX_LANES // width)
            except Divergence as divergence:
                self._ledger.undo(checkpoint)
                groups += [(members[part], splits + 1) for part in _parts(divergence.choices, splits)]
            else:
                deferred = batch.deferred
                yield members, batch, ticks

    def _run(self, batch: Batch, room: int) -> int:
        before, device.program = (device.ticks, device.budget), Program()
        device.ticks, device.budget, device.batch, device.room = PROGRAM, batch, batch, room
        try:
            self._body()
            return device.ticks
        finally:
            (device.ticks, device.budget), device.batch, device.room = before, None, sys.maxsize


def _parts(choices: np.ndarray, splits: int) -> list[np.ndarray]:
    if splits >= MAX_SPLITS:
        return list(np.arange(choices.size)[:, None])
    return [np.flatnonzero(choices == choice) for choice in np.unique(choices)]
