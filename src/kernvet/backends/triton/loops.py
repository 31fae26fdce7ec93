"""A kernel's loops: typed counters for `for`, and a watch on `while` that tells waiting from working."""

import functools
import hashlib
import math
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends import meter
from kernvet.backends.meter import TICKS_PER_UNIT, Meter
from kernvet.backends.triton import formats
from kernvet.backends.triton.builder import semantic
from kernvet.backends.triton.device import Handover, agreed, device, source_line
from kernvet.backends.triton.values import Handle, as_tensor, integer, integers, kind_of, truth, wrap
from kernvet.core.aborts import Deadlock, OverBudget

SAMPLE = 3  # programs or iterations seen before projecting: the first alone is often special
LONG_PROGRAM = 0.1 * TICKS_PER_UNIT  # one this long stands for the rest: a full sample would be a long wait
NEARLY_ALL = 0.75  # the share of the limit that makes a `while` loop the culprit
TIME_SLICE = 1024  # iterations after which a loop gives way even though it keeps reading new addresses


# Stops a launch that has cost too much, or plainly will.


class Budget:
    def __init__(self, meter: Meter, programs: int) -> None:
        self._before = meter.work
        self._limit = math.inf if meter.limit is None else meter.limit
        self._allowed = (self._limit - meter.work) * TICKS_PER_UNIT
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
        if _is_enough(self._recent):
            self._project(min(self._recent) * self._unfinished)
        self.check()

    def left(self) -> float:
        return self._allowed - device.ticks

    def would_allow(self, costs: list[int], projections: list[int]) -> bool:
        """Whether the next programs would surely pass: each with its cost, and a bound on what its loops project."""
        left, unfinished, recent = self.left(), self._unfinished, self._recent.copy()
        if max(*costs, *projections) * unfinished <= left:
            return True
        for cost, projection in zip(costs, projections, strict=True):
            unfinished -= 1
            if projection and projection + min([projection, *recent]) * unfinished > left:
                return False
            left -= cost
            recent.append(cost)
            if left < (min(recent) * unfinished if _is_enough(recent) else 0):
                return False
        return True

    def programs_finished(self, costs: list[int]) -> None:
        """Of those that it would allow."""
        self._unfinished -= len(costs)
        self._recent.extend(costs[-SAMPLE:])
        device.ticks += sum(costs)
        self._started = device.ticks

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
        return OverBudget(self._before + (device.ticks + ahead) / TICKS_PER_UNIT, stuck_at)

    def _culprit(self) -> str | None:
        """The innermost `while` loop in which unfinished programs have spent nearly all of the limit.

        A loop that is still moving through memory is only long.
        """
        spent: Counter[str] = Counter()
        for loop in device.loops:
            spent[loop.place] += loop.spent() if loop.repeating else 0
        enough = NEARLY_ALL * self._limit * TICKS_PER_UNIT
        return next((place for place in reversed(spent) if spent[place] >= enough), None)


def _is_enough(recent: deque[int]) -> bool:
    return len(recent) == SAMPLE or min(recent) > LONG_PROGRAM


# The loops.


def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> Iterator[int]:
    return _counted(range(*map(integer, _bounds(arg1, arg2, step))))


def device_range(arg1: Any, arg2: Any = None, step: Any = None, *_hints: Any, **_named_hints: Any) -> Iterable[Any]:
    """The counter is a tensor of the bounds' common type, as in compiled code."""
    if device.warps is not None:
        device.warps.passing("loop")
    bounds = _bounds(arg1, arg2, step)
    dtype = functools.reduce(semantic.integer_promote_impl, (as_tensor(bound).dtype for bound in bounds))
    starts, stops = (integers(b).tolist() if isinstance(b, tl.tensor) else [integer(b)] for b in bounds[:2])
    stride, width = integer(bounds[2]), max(len(starts), len(stops))
    spans = list(zip(starts * (width // len(starts)), stops * (width // len(stops)), strict=True))
    if isinstance(step, tl.tensor) and stride <= 0:
        # Compiled code counts downwards only if the step is a constant.
        for start, stop in spans:
            if start < stop:
                raise ValueError(f"a loop from {start} to {stop} has the step {stride}")
        return ()
    trips = agreed(np.array([len(range(start, stop, stride)) for start, stop in spans]))
    return _counters(starts, range(0, trips * stride, stride), dtype)


def _counters(starts: list[int], steps: range, dtype: tl.dtype) -> Iterator[tl.tensor]:
    kind, storage = kind_of(dtype, ()), formats.storage(dtype)
    for step in _counted(steps):
        yield wrap(kind, Handle(np.array([start + step for start in starts], storage), dtype, ()))


def _bounds(first: Any, second: Any, step: Any) -> tuple[Any, Any, Any]:
    start, stop = (0, first) if second is None else (first, second)
    return start, stop, 1 if step is None else step


def _counted(counts: range) -> Iterator[int]:
    cheapest = sys.maxsize
    for done, count in enumerate(counts, start=1):
        before = device.ticks
        device.ticks += meter.ITERATION
        yield count
        cheapest = min(cheapest, device.ticks - before)
        if done % SAMPLE == 0:
            device.budget.loop_will_cost(cheapest * (len(counts) - done))
        device.budget.check()


class While:
    """One run of a `while` loop. An iteration that reads the same addresses as an earlier one may be waiting."""

    def __init__(self) -> None:
        self.place = source_line()
        self.repeating = False
        self._program = device.program
        self._entered = self._latest = device.ticks - self._program.away
        self._trail = self._program.trail
        self._iterations = 0
        self._reads_seen: set[int] = set()
        self._writes = device.writes
        self._states_seen: dict[bytes, int] = {}  # since memory last changed; the trail at each

    def __enter__(self) -> "While":
        device.loops.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        device.loops.remove(self)

    def spent(self) -> int:
        """Ticks of this program's own work since it entered the loop."""
        running = self._program is device.program
        return (device.ticks - self._program.away if running else self._latest) - self._entered

    def again(self, condition: Any) -> bool:
        if not truth(getattr(condition, "condition", condition)):  # tl.condition wraps the real one
            return False
        device.ticks += meter.ITERATION
        device.budget.check()
        self._latest = device.ticks - self._program.away
        self._iterations += 1
        reads, self._trail = self._program.trail - self._trail, self._program.trail
        self.repeating = repeated = reads in self._reads_seen
        self._reads_seen.add(reads)
        stuck = repeated and self._has_been_here(sys._getframe(1).f_locals)
        if stuck or (reads and (repeated or self._iterations % TIME_SLICE == 0)):
            device.scheduler.suspend(self.place, stuck=stuck)
        return True

    def _has_been_here(self, variables: Any) -> bool:
        """The same variables and the same memory as before: the loop will go round this way until memory changes."""
        if self._writes != device.writes:
            self._writes, self._states_seen = device.writes, {}
        device.ticks += meter.CHECKED_OP
        state = hashlib.blake2b(b"|".join(_contents(list(variables.values())))).digest()
        earlier, self._states_seen[state] = self._states_seen.get(state), self._trail
        if earlier == self._trail:
            raise Deadlock(f"the loop at {self.place} never ends: its variables repeat, and it reads no memory")
        return earlier is not None


class _WhileInStep:
    """In a batch. A program that `While` would have looked at more closely, or set aside, ends the attempt."""

    def __init__(self) -> None:
        self._trails = [device.batch.trail]

    def __enter__(self) -> "_WhileInStep":
        device.loops.append(self)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        device.loops.remove(self)
        if failure is None:
            self._demand_new_reads()

    def again(self, condition: Any) -> bool:
        if not truth(getattr(condition, "condition", condition)):
            return False
        device.ticks += meter.ITERATION
        device.budget.check()
        self._trails.append(device.batch.trail)
        if len(self._trails) > TIME_SLICE:
            raise Handover
        if len(self._trails).bit_count() == 1:  # often enough to leave a spinning loop soon
            self._demand_new_reads()
        return True

    def _demand_new_reads(self) -> None:
        if len(self._trails) > 2:
            reads = np.sort(np.diff(self._trails, axis=0), axis=0)
            if np.count_nonzero(reads[1:] == reads[:-1]):
                raise Handover


def watched() -> While | _WhileInStep:
    return While() if device.batch is None else _WhileInStep()


def _contents(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        device.ticks += value.nbytes * meter.ELEMENT
        yield value.tobytes()
    elif isinstance(value, tl.tensor):
        yield from _contents(value.handle)
    elif isinstance(value, Handle):
        yield from _contents(value.data)
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _contents(item)
    elif isinstance(value, tl.core.base_value) or type(value).__name__.endswith("Handle"):
        yield from _contents(list(vars(value).values()))
    elif isinstance(value, (int, float, str)):
        yield repr(value).encode()
