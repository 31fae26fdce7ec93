"""Runs the programs of a grid, in batches for as long as it can, and sets aside those that wait for others.

Programs run in order on the caller's thread. A suspended program keeps its thread, and the rest of the grid carries
on in a new one. Exactly one thread is ever awake, so the order of events repeats from run to run.
"""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton
from triton.runtime.interpreter import InterpretedFunction

from kernvet.backends.meter import LAUNCH, PROGRAM, SWITCH, TICKS_PER_UNIT, Meter
from kernvet.backends.triton import memory, recipes
from kernvet.backends.triton.batches import Batches
from kernvet.backends.triton.device import Program, device
from kernvet.backends.triton.loops import Budget
from kernvet.backends.triton.rewriter import rewritten
from kernvet.core.aborts import Deadlock, NotEmulated

MAX_RESIDENT = 132 * 32  # the most programs that an H100 holds at once


class _Abandoned(BaseException):
    """Unwinds a suspended program whose launch has failed."""


@dataclass
class _Waiter:
    place: str
    stuck_while: int | None  # it provably spins for as long as `device.writes` has this value
    wake: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    def __init__(self, body: Callable[[], object], programs: Sequence[int]) -> None:
        self.interleaved = False
        self.batches: Batches | None = None
        self._body = body
        self._programs = programs
        self._size = len(programs)
        self._begun = 0
        self._waiting: list[_Waiter] = []  # those that have had their turn in this sweep
        self._sweep: list[_Waiter] = []  # those that have not
        self._threads: list[threading.Thread] = []
        self._over = threading.Event()
        self._failure: BaseException | None = None

    def run(self) -> None:
        self._serve()
        try:
            self._over.wait()
        except BaseException as interruption:
            self._fail(interruption)
        for thread in self._threads:
            thread.join()
        if self._failure is not None:
            raise self._failure

    def suspend(self, place: str, *, stuck: bool) -> None:
        """Let other programs run. `stuck` says that this one cannot move until memory changes."""
        self._raise_if_failed()
        if self._begun == self._size and not self._suspended() and not stuck:
            return
        waiter = _Waiter(place, device.writes if stuck else None)
        self._waiting.append(waiter)
        self._sleep(waiter.wake)

    def _suspended(self) -> int:
        return len(self._waiting) + len(self._sweep)

    def _sleep(self, wake: threading.Event) -> None:
        program, since = device.program, device.ticks
        self.interleaved = True
        self._hand_over()
        wake.wait()
        self._raise_if_failed()
        program.away += device.ticks - since
        device.program = program
        device.ticks += SWITCH

    def _serve(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while self._begun < self._size:
                    self._run_next()
            self._hand_over()
        except BaseException as failure:
            self._fail(failure)

    def _run_next(self) -> None:
        self._raise_if_failed()
        if self.batches and not self.interleaved and (done := self.batches.run_next(self._begun)):
            self._begun += done
            return
        rest, x = divmod(self._programs[self._begun], device.grid[0])
        z, y = divmod(rest, device.grid[1])
        self._begun += 1
        device.program = Program((x, y, z))
        device.ticks += PROGRAM
        self._body()
        device.budget.program_finished()

    def _hand_over(self) -> None:
        suspended = self._suspended()
        if self._begun < self._size and suspended < MAX_RESIDENT:
            thread = threading.Thread(target=self._serve, daemon=True)
            self._threads.append(thread)
            self._start(thread)
        elif suspended:
            self._wake_one()
        else:
            self._over.set()

    def _wake_one(self) -> None:
        self._next_waiter().wake.set()

    def _start(self, thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError as error:
            self._threads.remove(thread)
            raise NotEmulated(f"too many programs wait on each other for this machine's threads: {error}") from None

    def _next_waiter(self) -> _Waiter:
        """Sweeps alternate in direction, so a chain of waits unwinds in one sweep whichever way it points."""
        for _ in range(2):
            while self._sweep:
                waiter = self._sweep.pop()
                if waiter.stuck_while != device.writes:
                    return waiter
                self._waiting.append(waiter)
            if all(waiter.stuck_while == device.writes for waiter in self._waiting):
                break
            self._sweep, self._waiting = self._waiting, []
        raise self._standstill()

    def _standstill(self) -> BaseException:
        place = Counter(waiter.place for waiter in self._waiting).most_common(1)[0][0]
        if self._begun < self._size:
            return NotEmulated(f"more than {MAX_RESIDENT} programs wait at once, at {place}")
        return Deadlock(
            f"the loop at {place} never ends: every unfinished program ({len(self._waiting)} of {self._size}) "
            "waits for a write that none of them will make"
        )

    def _fail(self, failure: BaseException) -> None:
        if self._failure is None:
            self._failure = failure
            for waiter in [*self._waiting, *self._sweep]:
                waiter.wake.set()
            self._over.set()

    def _raise_if_failed(self) -> None:
        if self._failure is not None:
            raise _Abandoned


def execute(
    kernel: InterpretedFunction,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
    *,
    programs: Sequence[int] | None = None,
    watch: Any = None,
    scheduler: Callable[[Callable[[], object], Sequence[int]], Scheduler] = Scheduler,
) -> None:
    """`programs` are those to run, in order, if not all: each is `x + X * (y + Y * z)` in a grid of (X, Y, Z)."""
    body, programs = _prepare(kernel, values, sizes, meter, programs)
    device.scheduler, device.watch = scheduler(body, programs), watch
    try:
        if meter.batched and watch is None and len(programs) > 1:
            device.scheduler.batches = Batches(kernel, values, body, programs)
        device.scheduler.run()
    finally:
        device.scheduler = device.watch = None
        _report(meter)


def execute_in_batches(
    kernel: InterpretedFunction,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
    *,
    programs: Sequence[int] | None = None,
) -> bool:
    """Either runs the whole launch, having shown that no two of its programs conflict, or leaves no trace."""
    body, programs = _prepare(kernel, values, sizes, meter, programs)
    device.scheduler = Scheduler(body, programs)
    try:
        with np.errstate(all="ignore"):
            if done := meter.batched and Batches(kernel, values, body, programs).run_all():
                _report(meter)
    finally:
        device.scheduler = None
    return done


def _prepare(
    kernel: InterpretedFunction,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
    programs: Sequence[int] | None,
) -> tuple[Callable[[], object], Sequence[int]]:
    body = functools.partial(rewritten(kernel), **values)
    x, y, z = (max(size, 0) for size in (*sizes, 1, 1)[:3])
    programs = range(x * y * z) if programs is None else programs
    device.ticks, device.tf32, device.grid, device.loops = LAUNCH, False, (x, y, z), []
    device.float_atomics = False
    device.budget = Budget(meter, len(programs))
    recipes.under(meter.target, triton.knobs.language.fp32_default)
    memory.mapped_memory.cache_clear()
    return body, programs


def _report(meter: Meter) -> None:
    meter.work += device.ticks / TICKS_PER_UNIT
    meter.tf32 |= device.tf32
    meter.float_atomics |= device.float_atomics
