"""Shrinks a failing sequence of steps to the shortest that the reference accepts and that fails in the same way."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from kernvet.judge import evidence
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.trial import Trial
from kernvet.problems import steps

MOST_RUNS = 100  # each needs an envelope of its own
MOST_EFFORT = 8.0  # in about seconds of interpreting or compiling

Steps = tuple[tuple[int, str], ...]  # the number and method of each


class Shortening:
    def __init__(self, trial: Trial, outcome: Outcome) -> None:
        self.trial, self.first = trial, outcome
        self._outcomes: dict[Steps, Outcome] = {}

    def run(self) -> tuple[Outcome, dict[str, Any]]:
        """The shortest failing outcome, and what its finding can say of the steps."""
        try:
            told, _ = self.trial.sitting(self.first.case).ask_oracle("sequence", self.first.case)
        except Unable:
            return self.first, {}
        best = whole = tuple((number, method) for number, method in told["steps"])
        while shorter := next(filter(self._fails, self._shorter(best)), None):
            best = shorter
        if best == whole:
            return self.first, {}
        # In a new process, since what the longer sequences left in this one may be why it failed.
        case = replace(self.first.case, steps=steps.spell(best))
        alone = evidence.run_alone(self.trial, evidence.spelled(self.trial, [case]), 0, diagnose=True)
        if _failure(alone) != _failure(self.first):
            return self.first, {}
        limit = "" if self._affordable else ", as far as the runs allowed"
        return alone, {
            "pattern": f"shrunk from {len(whole)} steps to {len(best)}{limit}: {', '.join(m for _, m in best)}"
        }

    def _shorter(self, sequence: Steps) -> Iterator[Steps]:
        """Up to the first wrong step; without a run of steps, longest first; then any few of them."""
        mismatches = self.first.comparison.mismatches if self.first.comparison else ()
        named = [at for at, step in enumerate(sequence) if any(steps.label(*step) in m.output for m in mismatches)]
        yield from (sequence[: at + 1] for at in named[:1] if at + 1 < len(sequence))
        for size in (2**power for power in reversed(range((len(sequence) - 1).bit_length()))):
            yield from (sequence[:at] + sequence[at + size :] for at in reversed(range(0, len(sequence), size)))
        for size in range(1, len(sequence) - 1):
            if math.comb(len(sequence), size) <= MOST_RUNS // 4:
                yield from combinations(sequence, size)

    @property
    def _affordable(self) -> bool:
        return len(self._outcomes) < MOST_RUNS and sum(o.effort for o in self._outcomes.values()) < MOST_EFFORT

    def _fails(self, sequence: Steps) -> bool:
        if sequence not in self._outcomes and self._affordable:
            case = replace(self.first.case, steps=steps.spell(sequence))
            self._outcomes[sequence] = self.trial.attempt(case, diagnose=False)
        return sequence in self._outcomes and _failure(self._outcomes[sequence]) == _failure(self.first)


def _failure(outcome: Outcome) -> Hashable:
    """Dropping a step may leave a cache unwritten, which is another fault than a wrong value."""
    if outcome.stopped:
        return outcome.verdict, outcome.stopped.exception
    mismatches = outcome.comparison.mismatches[:1] if outcome.comparison else ()
    looks = [(steps.POSITION.sub("", m.output), m.index is None, math.isfinite(m.actual or 0)) for m in mismatches]
    return outcome.verdict, *looks
