"""Finds races between the programs of a launch. One is reported only when another timing has given other bits.

The launch runs once while its conflicts are tracked. Each suspicion is then put to the test: memory is restored, and
the launch runs again with the conflicting accesses in the other order. Every such run is one that a GPU could make.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from triton.runtime.interpreter import InterpretedFunction

from kernvet.runtime.interpreter.conflicts import Conflict, Tracker
from kernvet.runtime.interpreter.delays import Delayer, Plan
from kernvet.runtime.interpreter.device import Index
from kernvet.runtime.interpreter.errors import Race
from kernvet.runtime.interpreter.execution import execute
from kernvet.runtime.interpreter.meter import Meter, note
from kernvet.runtime.interpreter.regions import Region, regions_of
from kernvet.runtime.stops import OutOfBounds, OverBudget, Stop

MAX_PLANS = 6  # tested in one launch: each costs one run of it, or two
REPLAY_LIMITS = 4  # the work of all a meter's tests, in limits: enough for two tests of a launch that uses the whole
_VERBS = {"load": "loads", "store": "stores to", "atomic": "atomically updates"}

Memory = dict[Region, np.ndarray]


@dataclass
class _Outcome:
    memory: Memory  # of the regions written so far
    waits: list[Index]
    stray: str | None = None  # the out-of-bounds access that ended the run


def execute_watched(kernel: InterpretedFunction, values: dict[str, Any], sizes: tuple[int, ...], meter: Meter) -> None:
    run = functools.partial(execute, kernel, values, sizes)
    if math.prod(sizes) < 2:
        return run(meter)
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
        self._first = _Outcome(self._memory(), [])
        self._kept = self._first.memory  # what the caller will find

    def test_all(self, tracker: Tracker) -> str:
        """Returns why some suspicion was left open, if one was."""
        plans: dict[Plan, Conflict] = {}
        for suspicion in tracker.suspicions.values():
            plans.setdefault(Plan.against(suspicion), suspicion.example)
        why = f"only {MAX_PLANS} of its {len(plans)} conflicts were tested" if len(plans) > MAX_PLANS else ""
        try:
            for plan, conflict in list(plans.items())[:MAX_PLANS]:
                why = self._test(plan, conflict, controlled=tracker.synchronised) or why
                if self._kept is not self._first.memory:
                    return ""
        except Race:
            raise
        except (Stop, Exception) as error:
            _forget(error)
            cause = "costs too much" if isinstance(error, OverBudget) else f"failed ({error})"
            why = f"running it with another timing {cause}"
        finally:
            self._restore(self._kept)
        return why

    def _test(self, plan: Plan, conflict: Conflict, *, controlled: bool) -> str:
        """Atomics may give other bits in another order, and rightly: where there are any, a control is compared."""
        other = self._replay(plan, control=False)
        if not self._difference(other, self._first):
            return ""
        control = self._replay(plan, control=True) if controlled else self._first
        if not (difference := self._difference(other, control)):
            return ""
        first, second, element = conflict
        if other.waits != control.waits:
            return f"its programs wait for each other by the plain {first.kind} at {first.line}"
        message = (
            f"{self._name} has a race: program {first.program} {_VERBS[first.kind]} {element} at {first.line}, and "
            f"program {second.program} {_VERBS[second.kind]} it at {second.line}. With another timing, {difference}"
        )
        if not self._meter.unlucky or other.stray or control.stray:
            raise Race(message)
        note(self._meter.raced, message)
        self._kept = other.memory
        return ""

    def _replay(self, plan: Plan, *, control: bool) -> _Outcome:
        self._restore({})
        limit = None if self._meter.limit is None else REPLAY_LIMITS * self._meter.limit
        apart, delayer = Meter(limit, work=self._meter.replayed), Delayer(plan, self._regions, control=control)
        try:
            self._run(apart, watch=delayer, scheduler=delayer.scheduler)
        except OutOfBounds as error:
            _forget(error)
            return _Outcome({}, delayer.waits, str(error))
        finally:
            self._meter.replayed = apart.work
        return _Outcome(self._memory(), delayer.waits)

    def _memory(self) -> Memory:
        return {region: region.bytes.copy() for region in self._regions if region.initial is not None}

    def _restore(self, memory: Memory) -> None:
        for region in self._regions:
            if region.initial is not None:
                region.bytes[:] = memory.get(region, region.initial)

    def _difference(self, one: _Outcome, other: _Outcome) -> str | None:
        if one.stray or other.stray:
            return None if one.stray and other.stray else f"it ends in this: {one.stray or other.stray}"
        for region in self._regions:
            if region.initial is not None:
                unequal = one.memory.get(region, region.initial) != other.memory.get(region, region.initial)
                if unequal.any():
                    return f"{region.element(region.start + int(unequal.argmax()))} ends with another value"
        return None


def _forget(error: BaseException) -> None:
    """The worker looks for stops that were swallowed; those of a replay are ours to swallow."""
    if isinstance(error, Stop) and error in Stop.recent:
        Stop.recent.remove(error)
