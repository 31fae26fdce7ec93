"""Runs a launch with some programs held back at one access each, until the others have finished or must wait."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernvet.runtime.interpreter.conflicts import SYNCHRONISING, Access, Suspicion, Visits
from kernvet.runtime.interpreter.device import Index, device
from kernvet.runtime.interpreter.regions import Region, all_inside, split
from kernvet.runtime.interpreter.scheduler import Scheduler
from kernvet.runtime.stops import NotEmulated

PATIENCE_TURNS = 4  # of each waiting program: one that counts its tries can never be proved stuck


@dataclass(frozen=True)
class Plan:
    """Where programs are held, in the order of their release."""

    holds: tuple[Access, ...]
    after: bool  # whether it is holding them after the access, and not before, that changes the order

    @classmethod
    def against(cls, suspicion: Suspicion) -> "Plan":
        """Let the second access of each conflict overtake the first."""
        first, second, _ = suspicion.example
        if first.kind in SYNCHRONISING:  # only a plain access may move between a run and its control
            return cls((first, second), after=True)
        return cls(tuple(conflict.first for conflict in reversed(suspicion.examples.values())), after=False)


class Delayer:
    """Holds each program on the side of its access that the plan says; in the `control`, on the other.

    The two runs differ only in when those plain accesses happen: atomics keep their order, and so their rounding.
    """

    def __init__(self, plan: Plan, regions: list[Region], *, control: bool) -> None:
        self.waits: list[Index] = []  # the programs that gave way in a `while` loop, in order
        self._regions, self._after, self._visits = regions, plan.after != control, Visits()
        self._ranks = {(hold.program, hold.line, hold.visit): rank for rank, hold in enumerate(plan.holds)}
        self._due: dict[Index, int] = {}

    def scheduler(self, body: Callable[[], object], grid: Index) -> Scheduler:
        return _Holding(body, grid, self.waits)

    def entering(self, kind: str, addresses: np.ndarray, span: tuple[int, int], width: int) -> None:
        if kind in ("store", "atomic"):
            parts = split(self._regions, addresses, span, width)
            if not all_inside(parts, addresses):
                raise NotEmulated("it writes through a pointer made from an integer")
            for region, _ in parts:
                region.save()
        access = self._visits.next(kind)
        rank = self._ranks.get((access.program, access.line, access.visit))
        if access.program in self._due:
            device.scheduler.hold(self._due.pop(access.program))
        elif rank is not None and self._after and kind not in SYNCHRONISING:
            self._due[access.program] = rank
        elif rank is not None:
            device.scheduler.hold(rank)

    def writing(self, *_: np.ndarray) -> None:
        pass


class _Holding(Scheduler):
    def __init__(self, body: Callable[[], object], grid: Index, waits: list[Index]) -> None:
        super().__init__(body, grid)
        self._waits = waits
        self._held: dict[int, threading.Event] = {}
        self._releasing = False
        self._turns = 0  # that waiting programs have had since a program was last held or released

    def hold(self, rank: int) -> None:
        """Once one has been released, none is held: each would make all who wait for its lock try again."""
        self._raise_if_failed()
        if not self._releasing:
            self._held[rank], self._turns = threading.Event(), 0
            self._sleep(self._held[rank])

    def suspend(self, place: str, *, stuck: bool) -> None:
        self._waits.append(device.program.index)
        super().suspend(place, stuck=stuck)

    def _suspended(self) -> int:
        return super()._suspended() + len(self._held)

    def _wake_one(self) -> None:
        waiters = self._waiting + self._sweep if self._held else []
        stuck = all(waiter.stuck_while == device.writes for waiter in waiters)
        if self._held and (stuck or self._turns >= PATIENCE_TURNS * len(waiters)):
            self._releasing, self._turns = True, 0
            self._held.pop(min(self._held)).set()
        else:
            self._turns += 1
            super()._wake_one()

    def _fail(self, failure: BaseException) -> None:
        super()._fail(failure)
        for wake in list(self._held.values()):
            wake.set()
