"""Shrinks a failure to its smallest sizes or its fewest steps, keeping it the same failure."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

from kernvet.core.case import Case, spell_sizes
from kernvet.core.result import Size, Verdict
from kernvet.judge import patterns
from kernvet.judge.runner import Runner
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import ListSteps
from kernvet.probes.outcome import Outcome
from kernvet.problems import steps
from kernvet.worker.client import Stopped

MOST_SIZES = 64  # each loads both files again
MOST_SEQUENCES = 100  # each needs an envelope of its own
MOST_EFFORT = 8.0  # in about seconds of interpreting or compiling

Point = tuple[int, ...]  # a value for each axis
Steps = tuple[tuple[int, str], ...]  # the number and method of each


@dataclass(frozen=True)
class Shrunk:
    outcome: Outcome
    pattern: str | None = None  # what its finding can say of the sizes or the steps
    sizes: tuple[Size, ...] = ()


def smallest(runner: Runner, outcome: Outcome) -> Shrunk:
    """A hang costs a whole timeout a run, and one run says nothing of a flaky fault."""
    shrunk = Shrunk(outcome)
    if runner.options.first_failure or outcome.verdict is Verdict.HANG:
        return shrunk
    if outcome.case.sizes and outcome.verdict is not Verdict.CHEAT:
        runner.session.progress("finding the smallest failing size")
        shrunk = SmallestSize(runner, outcome).find()
    if runner.survey.stepped and outcome.verdict is not Verdict.FLAKY:
        runner.session.progress("finding the shortest failing sequence")
        shrunk = FewestSteps(runner, shrunk.outcome).find()
    return shrunk


class SmallestSize:
    """One size at a time. It also finds what the failing values of each have in common."""

    def __init__(self, runner: Runner, outcome: Outcome) -> None:
        self.runner, self.first, self.axes = runner, outcome, runner.plan("sizes").axes
        self.point: Point = tuple(outcome.case.sizes.get(axis.names[0], axis.given) for axis in self.axes)
        self._outcomes = {self.point: outcome}

    def find(self) -> Shrunk:
        start = self.point
        for at in sorted(range(len(self.axes)), key=lambda at: start[at]):
            self._shrink(at)
        found = [(axis.names[0], self._pattern(at, start[at])) for at, axis in enumerate(self.axes)]
        pattern = "; ".join(f"{name} is {words}" for name, words in found if words)
        sizes = tuple(self._size(at) for at in range(len(self.axes)))
        smallest = self.runner.run(self._case(self.point))  # again, to ask which precision it fits
        outcome = smallest if smallest.verdict is self.first.verdict else self._outcomes[self.point]
        return Shrunk(outcome, f"in every run made, it fails where {pattern}" if pattern else None, sizes)

    def _case(self, point: Point) -> Case:
        sizes = {name: value for axis, value in zip(self.axes, point, strict=True) for name in axis.names}
        return replace(self.first.case, name=spell_sizes(sizes))

    @property
    def _affordable(self) -> bool:
        return len(self._outcomes) < MOST_SIZES and sum(o.effort for o in self._outcomes.values()) < MOST_EFFORT

    def _fails(self, at: int, value: int) -> bool | None:
        """None where it was refused, not judged, or failed in another way."""
        point = (*self.point[:at], value, *self.point[at + 1 :])
        if point not in self._outcomes and self._affordable:
            self._outcomes[point] = self.runner.run(self._case(point), diagnose=False)
        return self._standing(self._outcomes[point]) if point in self._outcomes else None

    def _standing(self, outcome: Outcome) -> bool | None:
        return False if outcome.held else True if outcome.verdict is self.first.verdict else None

    def _seen(self, at: int) -> dict[int, bool]:
        rest = self.point[:at] + self.point[at + 1 :]
        found = {p[at]: self._standing(o) for p, o in self._outcomes.items() if p[:at] + p[at + 1 :] == rest}
        return {value: failed for value, failed in sorted(found.items()) if failed is not None}

    def _shrink(self, at: int) -> None:
        """Up a ladder of values just past each power of two, then by halves between the last two."""
        step, value, low = self.axes[at].step, self.point[at], 0
        rungs = [step, *((2**power // step + 1) * step for power in range(value.bit_length()))]
        for rung in sorted({rung for rung in rungs if rung < value}):
            if self._fails(at, rung):
                value = rung
                break
            low = rung
        middle = value - step  # most edges are powers of two
        while low < middle < value:
            low, value = (low, middle) if self._fails(at, middle) else (middle, value)
            middle = (low + value) // 2 // step * step
        self.point = (*self.point[:at], value, *self.point[at + 1 :])

    def _pattern(self, at: int, start: int) -> str:
        axis = self.axes[at]
        for known in (axis.given, start):
            self._fails(at, known)
        if all(self._seen(at).values()):
            return ""
        largest = max(2 * axis.given, 4 * self.point[at], 16)
        tiles = (2**power for power in range(largest.bit_length()))
        values = sorted(
            {v for t in tiles for v in (t, 3 * t, 3 * t + axis.step) if v <= 2 * largest and v % axis.step == 0}
        )
        others = {a.names[0]: value for a, value in zip(self.axes, self.point, strict=True) if a is not axis}
        unjudged, refuters = list[int](), None
        while found := patterns.standing(self._seen(at), largest, axis.given, others):
            untried = [value for value in values if value not in self._seen(at) and value not in unjudged]
            if (value := patterns.telling(found, untried)) is None:
                refuters = patterns.refuters(self._seen(at), axis.step, largest) if refuters is None else refuters
                if not refuters:
                    return "" if patterns.telling(found, unjudged) else found[0].words
                value = refuters.pop(0)
            if self._fails(at, value) is None:
                if not self._affordable:
                    break
                unjudged.append(value)
        return ""

    def _size(self, at: int) -> Size:
        seen = self._seen(at)
        passes, fails = (tuple(value for value, failed in seen.items() if failed == wanted) for wanted in (False, True))
        return Size(", ".join(self.axes[at].names), self.point[at], passes, fails)


class FewestSteps:
    """That the reference accepts."""

    def __init__(self, runner: Runner, outcome: Outcome) -> None:
        self.runner, self.first = runner, outcome
        self._outcomes: dict[Steps, Outcome] = {}

    def find(self) -> Shrunk:
        case = self.first.case
        try:
            best = whole = tuple(self.runner.oracle.ask(ListSteps(self.runner.candidate(case).ref(case))))
        except (Unable, Stopped):
            return Shrunk(self.first)
        while shorter := next(filter(self._fails, self._shorter(best)), None):
            best = shorter
        if best == whole:
            return Shrunk(self.first)
        # In a new process, since what the longer sequences left in this one may be why it failed.
        case = replace(self.first.case, steps=steps.spell(best))
        alone = self.runner.run_alone(self.runner.after_first([case]), diagnose=True)
        if _failure(alone) != _failure(self.first):
            return Shrunk(self.first)
        limit = "" if self._affordable else ", as far as the runs allowed"
        return Shrunk(alone, f"shrunk from {len(whole)} steps to {len(best)}{limit}: {', '.join(m for _, m in best)}")

    def _shorter(self, sequence: Steps) -> Iterator[Steps]:
        """Up to the first wrong step; without a run of steps, longest first; then any few of them."""
        mismatches = self.first.mismatches
        named = [at for at, step in enumerate(sequence) if any(steps.label(*step) in m.output for m in mismatches)]
        yield from (sequence[: at + 1] for at in named[:1] if at + 1 < len(sequence))
        for size in (2**power for power in reversed(range((len(sequence) - 1).bit_length()))):
            yield from (sequence[:at] + sequence[at + size :] for at in reversed(range(0, len(sequence), size)))
        for size in range(1, len(sequence) - 1):
            if math.comb(len(sequence), size) <= MOST_SEQUENCES // 4:
                yield from combinations(sequence, size)

    @property
    def _affordable(self) -> bool:
        return len(self._outcomes) < MOST_SEQUENCES and sum(o.effort for o in self._outcomes.values()) < MOST_EFFORT

    def _fails(self, sequence: Steps) -> bool:
        if sequence not in self._outcomes and self._affordable:
            case = replace(self.first.case, steps=steps.spell(sequence))
            self._outcomes[sequence] = self.runner.run(case, diagnose=False)
        return sequence in self._outcomes and _failure(self._outcomes[sequence]) == _failure(self.first)


def _failure(outcome: Outcome) -> Hashable:
    """Dropping a step may leave a cache unwritten, which is another fault than a wrong value."""
    if outcome.stop:
        return outcome.verdict, outcome.stop.exception
    mismatches = outcome.mismatches[:1]
    looks = [(steps.POSITION.sub("", m.output), m.index is None, math.isfinite(m.actual or 0)) for m in mismatches]
    return outcome.verdict, *looks
