"""Finds races between the programs of a launch. One is reported only when another timing has given other bits.

The launch runs once while its conflicts are tracked. Each suspicion is then put to the test: memory is restored, and
the launch runs again with the conflicting accesses in the other order. Every such run is one that a GPU could make.
"""

import functools
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from triton.runtime.interpreter import InterpretedFunction

from kernvet.backends.meter import Meter, note
from kernvet.backends.triton.device import Index, device, source_line
from kernvet.backends.triton.errors import Race, forget
from kernvet.backends.triton.regions import Memory, Region, all_inside, difference, regions_of, restore, split, written
from kernvet.backends.triton.scheduler import Scheduler, execute, execute_in_batches
from kernvet.core.aborts import Abort, NotEmulated, OutOfBounds, OverBudget

SYNCHRONISING = ("atomic", "poll")  # a poll is a volatile load, which is meant to meet other programs' writes
MAX_EXAMPLES = 32  # programs kept for each pair of lines; each will hold a thread while it is delayed
_PROGRAM_SHIFT = 32  # a stamp is a program's number above that of an access
PATIENCE_TURNS = 4  # of each waiting program: one that counts its tries can never be proved stuck
MAX_PLANS = 6  # tested in one launch: each costs one run of it, or two
REPLAY_LIMITS = 4  # the work of all a meter's tests, in limits: enough for two tests of a launch that uses the whole
_VERBS = {"load": "loads", "store": "stores to", "atomic": "atomically updates"}


# Conflicts: two programs touch one element, and one of them changes it.


class Access(NamedTuple):
    program: Index
    kind: str
    line: str
    visit: int  # how many accesses the program had made from this line before


class Conflict(NamedTuple):
    first: Access
    second: Access
    element: str


@dataclass
class Suspicion:
    """The conflicts between two lines, by the program that came first."""

    examples: dict[Index, Conflict] = field(default_factory=dict)

    @property
    def example(self) -> Conflict:
        return next(iter(self.examples.values()))


class Visits:
    """Names each access in a way that holds from one run of a launch to the next."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[Index, str]] = Counter()

    def next(self, kind: str) -> Access:
        key = device.program.index, source_line()
        self._counts[key] += 1
        return Access(key[0], kind, key[1], self._counts[key] - 1)


class Tracker:
    """Stamps each cell with its first load, its first store and the first access that changed it."""

    def __init__(self, regions: list[Region]) -> None:
        self.suspicions: dict[tuple[str, ...], Suspicion] = {}
        self.synchronised = False  # whether any program used an atomic or a poll, or was in a `while` loop
        self.escaped = False  # whether any program wrote outside the regions
        self._regions, self._visits = regions, Visits()
        self._stamps: dict[tuple[Region, str], np.ndarray] = {}
        self._accesses: list[Access] = []
        self._programs: dict[Index, int] = {}

    def entering(self, kind: str, addresses: np.ndarray, span: tuple[int, int], width: int) -> None:
        self._accesses.append(self._visits.next(kind))
        self.synchronised |= kind in SYNCHRONISING or bool(device.loops)
        self._span, addresses = span, addresses.ravel()
        parts = split(self._regions, addresses, span, width)
        if kind == "load":
            for region, inside in parts:
                cells = region.cells(inside, width)
                self._compare(region, "change", cells)
                self._stamp(region, "load", cells)
        elif kind != "poll":
            self.escaped |= not all_inside(parts, addresses)
            for region, inside in parts:
                region.save()
                if kind == "store":  # even of the bits that are there: it would undo a later program's change
                    self._stamp(region, "store", region.cells(inside, width))

    def writing(self, window: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
        width, bits = window.itemsize, f"u{window.itemsize}"
        changed = offsets[window[offsets].view(bits) != values.astype(window.dtype, copy=False).view(bits)]
        earlier = ("load", "store") if self._accesses[-1].kind == "atomic" else ("load", "store", "change")
        for region, inside in split(self._regions, changed + self._span[0], self._span, width) if changed.size else ():
            cells = region.cells(inside, width)
            for kind in earlier:
                self._compare(region, kind, cells)
            self._stamp(region, "change", cells)

    def _program(self) -> int:
        return self._programs.setdefault(device.program.index, len(self._programs) + 1)

    def _stamp(self, region: Region, kind: str, cells: np.ndarray) -> None:
        if (region, kind) not in self._stamps:
            self._stamps[region, kind] = region.blank()
        stamps = self._stamps[region, kind]
        found = stamps[cells]
        if not found.all():
            unstamped = cells[found == 0] if found.any() else cells
            stamps[unstamped] = self._program() << _PROGRAM_SHIFT | len(self._accesses) - 1

    def _compare(self, region: Region, kind: str, cells: np.ndarray) -> None:
        if (region, kind) not in self._stamps or not (found := self._stamps[region, kind][cells]).any():
            return
        foreign = (found != 0) & (found >> _PROGRAM_SHIFT != self._program())
        if not foreign.any():
            return
        stamps, lanes = np.unique(found[foreign], return_index=True)
        for stamp, cell in zip(stamps[:MAX_EXAMPLES].tolist(), cells[foreign][lanes].tolist(), strict=False):
            first, second = self._accesses[stamp % (1 << _PROGRAM_SHIFT)], self._accesses[-1]
            key = first.kind, first.line, second.kind, second.line
            examples = self.suspicions.setdefault(key, Suspicion()).examples
            if first.program not in examples and len(examples) < MAX_EXAMPLES:
                examples[first.program] = Conflict(first, second, region.element(region.start + (cell << region.shift)))


# Runs a launch with some programs held back at one access each, until the others have finished or must wait.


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

    def scheduler(self, body: Callable[[], object], programs: Sequence[int]) -> Scheduler:
        return _Holding(body, programs, self.waits)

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
    def __init__(self, body: Callable[[], object], programs: Sequence[int], waits: list[Index]) -> None:
        super().__init__(body, programs)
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


# The inquiry into each suspicion.


@dataclass
class _Outcome:
    memory: Memory  # of the regions written so far
    waits: list[Index]
    stray: str | None = None  # the out-of-bounds access that ended the run


def execute_watched(kernel: InterpretedFunction, values: dict[str, Any], sizes: tuple[int, ...], meter: Meter) -> None:
    run = functools.partial(execute, kernel, values, sizes)
    if math.prod(sizes) < 2:
        return run(meter)
    if execute_in_batches(kernel, values, sizes, meter):
        return
    regions = regions_of(values)
    run(meter, watch=(tracker := Tracker(regions)))
    if tracker.escaped:
        why = "it writes through a pointer made from an integer"
    else:
        why = _Inquiry(kernel.__name__, run, regions, meter).test_all(tracker) if tracker.suspicions else ""
    if why:
        note(meter.unchecked, f"{kernel.__name__} was not fully checked for races: {why}")


class _Inquiry:
    def __init__(self, name: str, run: Callable[..., None], regions: list[Region], meter: Meter) -> None:
        self._name, self._run, self._regions, self._meter = name, run, regions, meter
        self._first = _Outcome(written(self._regions), [])
        self._kept = self._first.memory  # what the caller will find
        self._races = 0

    def test_all(self, tracker: Tracker) -> str:
        """Returns why some suspicion was left open, if one was."""
        plans: dict[Plan, Conflict] = {}
        for suspicion in tracker.suspicions.values():
            plans.setdefault(Plan.against(suspicion), suspicion.example)
        why = f"only {MAX_PLANS} of its {len(plans)} conflicts were tested" if len(plans) > MAX_PLANS else ""
        try:
            for plan, conflict in list(plans.items())[:MAX_PLANS]:
                why = self._test(plan, conflict, controlled=tracker.synchronised) or why
        except Race:
            raise
        except (Abort, Exception) as error:
            forget(error)
            cause = "costs too much" if isinstance(error, OverBudget) else f"failed ({error})"
            why = f"running it with another timing {cause}"
        finally:
            restore(self._regions, self._kept)
        return why

    def _test(self, plan: Plan, conflict: Conflict, *, controlled: bool) -> str:
        """Atomics may give other bits in another order, and rightly: where there are any, a control is compared."""
        other = self._replay(plan, control=False)
        if not self._difference(other, self._first):
            return ""
        control = self._replay(plan, control=True) if controlled else self._first
        if not (effect := self._difference(other, control)):
            return ""
        first, second, element = conflict
        if other.waits != control.waits:
            return f"its programs wait for each other by the plain {first.kind} at {first.line}"
        message = (
            f"{self._name} has a race: program {first.program} {_VERBS[first.kind]} {element} at {first.line}, and "
            f"program {second.program} {_VERBS[second.kind]} it at {second.line}. With another timing, {effect}"
        )
        if other.stray or control.stray:
            raise Race(message)
        note(self._meter.raced, message)
        if self._races == self._meter.race:  # a mixture of two timings might be one that no GPU gives
            self._kept = other.memory
        self._races += 1
        return ""

    def _replay(self, plan: Plan, *, control: bool) -> _Outcome:
        restore(self._regions, {})
        limit = None if self._meter.limit is None else REPLAY_LIMITS * self._meter.limit
        apart, delayer = Meter(limit, work=self._meter.replayed), Delayer(plan, self._regions, control=control)
        try:
            self._run(apart, watch=delayer, scheduler=delayer.scheduler)
        except OutOfBounds as error:
            forget(error)
            return _Outcome({}, delayer.waits, str(error))
        finally:
            self._meter.replayed = apart.work
        return _Outcome(written(self._regions), delayer.waits)

    def _difference(self, one: _Outcome, other: _Outcome) -> str | None:
        if one.stray or other.stray:
            return None if one.stray and other.stray else f"it ends in this: {one.stray or other.stray}"
        return difference(self._regions, one.memory, other.memory)
