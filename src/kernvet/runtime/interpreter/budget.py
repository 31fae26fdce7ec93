"""Stops a launch that has cost too much, or plainly will."""

import math
from collections import Counter, deque

from kernvet.runtime.interpreter import costs
from kernvet.runtime.interpreter.device import device
from kernvet.runtime.interpreter.meter import Meter
from kernvet.runtime.stops import OverBudget

SAMPLE = 3  # programs or iterations seen before projecting: the first alone is often special
LONG_PROGRAM = 0.1 * costs.TICKS_PER_UNIT  # one this long stands for the rest: a full sample would be a long wait
NEARLY_ALL = 0.75  # the share of the limit that makes a `while` loop the culprit


class Budget:
    def __init__(self, meter: Meter, programs: int) -> None:
        self._before = meter.work
        self._limit = math.inf if meter.limit is None else meter.limit
        self._allowed = (self._limit - meter.work) * costs.TICKS_PER_UNIT
        self._unfinished = programs
        self._recent: deque[int] = deque(maxlen=SAMPLE)
        self._started = device.ticks

    def check(self) -> None:
        if device.ticks > self._allowed:
            cost_so_far = device.ticks - self._started
            raise self._refusal(0 if device.loops else cost_so_far * (self._unfinished - 1), self._culprit())

    def program_finished(self) -> None:
        """Project from the cheapest recent program, so that a few heavy ones do not condemn a launch."""
        self._unfinished -= 1
        self._recent.append(device.ticks - self._started)
        self._started = device.ticks
        if len(self._recent) == SAMPLE or min(self._recent) > LONG_PROGRAM:
            self._project(min(self._recent) * self._unfinished)
        self.check()

    def loop_will_cost(self, ticks: int) -> None:
        """Project from a `for` loop of the running program that has `ticks` still to spend."""
        program = device.ticks - self._started + ticks
        others = min([program, *self._recent]) * (self._unfinished - 1)
        if device.ticks > LONG_PROGRAM or device.ticks + ticks > self._allowed:
            self._project(ticks + others)

    def _project(self, ahead: int) -> None:
        # Inside a `while` loop the work done may be waiting, which says nothing of the work to come.
        if device.ticks + ahead > self._allowed and not device.loops and not device.scheduler.interleaved:
            raise self._refusal(ahead, None)

    def _refusal(self, ahead: int, stuck_at: str | None) -> OverBudget:
        return OverBudget(self._before + (device.ticks + ahead) / costs.TICKS_PER_UNIT, stuck_at)

    def _culprit(self) -> str | None:
        """The innermost `while` loop in which unfinished programs have spent nearly all of the limit.

        A loop that is still moving through memory is only long.
        """
        spent: Counter[str] = Counter()
        for loop in device.loops:
            spent[loop.place] += loop.spent() if loop.repeating else 0
        enough = NEARLY_ALL * self._limit * costs.TICKS_PER_UNIT
        return next((place for place in reversed(spent) if spent[place] >= enough), None)
