"""Shrinks a failure at other sizes, one size at a time, and finds what its failing values have in common."""

from dataclasses import replace
from typing import Any

from kernvet.core.case import spell_sizes
from kernvet.core.result import Size
from kernvet.judge import patterns
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.sizes import sized
from kernvet.probes.trial import Trial

MOST_RUNS = 64  # each loads both files again
MOST_EFFORT = 8.0  # in about seconds of interpreting or compiling

Point = tuple[int, ...]  # a value for each axis


class Narrowing:
    def __init__(self, trial: Trial, outcome: Outcome) -> None:
        self.trial, self.first, self.axes = trial, outcome, trial.plan("sizes")["axes"]
        self.point: Point = tuple(outcome.case.sizes.get(axis["names"][0], axis["given"]) for axis in self.axes)
        self._outcomes = {self.point: outcome}

    def run(self) -> tuple[Outcome, dict[str, Any]]:
        """The smallest failing outcome, and what its finding can say of the sizes."""
        start = self.point
        for at in sorted(range(len(self.axes)), key=lambda at: start[at]):
            self._shrink(at)
        found = [(axis["names"][0], self._pattern(at, start[at])) for at, axis in enumerate(self.axes)]
        pattern = "; ".join(f"{name} is {words}" for name, words in found if words)
        sizes = tuple(self._size(at) for at in range(len(self.axes)))
        smallest = self.trial.attempt(self._question(self.point))  # again, to ask which precision it fits
        outcome = smallest if smallest.verdict is self.first.verdict else self._outcomes[self.point]
        return outcome, {
            "sizes": sizes,
            "pattern": f"in every run made, it fails where {pattern}" if pattern else None,
        }

    def _question(self, point: Point) -> Question:
        sizes = {name: value for axis, value in zip(self.axes, point, strict=True) for name in axis["names"]}
        return sized(self.trial, replace(self.first.case, name=spell_sizes(sizes)))

    @property
    def _affordable(self) -> bool:
        return len(self._outcomes) < MOST_RUNS and sum(o.effort for o in self._outcomes.values()) < MOST_EFFORT

    def _fails(self, at: int, value: int) -> bool | None:
        """None where it was refused, not judged, or failed in another way."""
        point = (*self.point[:at], value, *self.point[at + 1 :])
        if point not in self._outcomes and self._affordable:
            self._outcomes[point] = self.trial.attempt(self._question(point), diagnose=False)
        return self._standing(self._outcomes[point]) if point in self._outcomes else None

    def _standing(self, outcome: Outcome) -> bool | None:
        return False if outcome.held else True if outcome.verdict is self.first.verdict else None

    def _seen(self, at: int) -> dict[int, bool]:
        rest = self.point[:at] + self.point[at + 1 :]
        found = {p[at]: self._standing(o) for p, o in self._outcomes.items() if p[:at] + p[at + 1 :] == rest}
        return {value: failed for value, failed in sorted(found.items()) if failed is not None}

    def _shrink(self, at: int) -> None:
        """Up a ladder of values just past each power of two, then by halves between the last two."""
        step, value, low = self.axes[at]["step"], self.point[at], 0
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
        for value in (axis["given"], start):
            self._fails(at, value)
        if all(self._seen(at).values()):
            return ""
        largest = max(2 * axis["given"], 4 * self.point[at], 16)
        tiles = (2**power for power in range(largest.bit_length()))
        values = sorted(
            {v for t in tiles for v in (t, 3 * t, 3 * t + axis["step"]) if v <= 2 * largest and v % axis["step"] == 0}
        )
        others = {a["names"][0]: value for a, value in zip(self.axes, self.point, strict=True) if a is not axis}
        unjudged, refuters = list[int](), None
        while found := patterns.standing(self._seen(at), largest, axis["given"], others):
            untried = [value for value in values if value not in self._seen(at) and value not in unjudged]
            if (value := patterns.telling(found, untried)) is None:
                refuters = patterns.refuters(self._seen(at), axis["step"], largest) if refuters is None else refuters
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
        return Size(", ".join(self.axes[at]["names"]), self.point[at], passes, fails)
