"""Gives both sides the same new values in each round, and keeps the calls whose outputs are most worth judging.

The draws are secret, so that no answer can be made ahead, and which calls are judged is chosen after they were made.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from kernvet.contracts.comparison import Comparison
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST, Question
from kernvet.probes.trial import Trial
from kernvet.runtime.channel import Blob, Message
from kernvet.timing.drift import Drift
from kernvet.timing.samples import SamplePair
from kernvet.timing.sides import Side, Turn
from kernvet.worker.client import Stopped

FIRST_SECRET_DRAW = 10**9  # far beyond the draws that a probe makes
FARTHER = 10  # a repeated answer is suspect once it is so much farther from the baseline's than it first was

Move = Callable[[Side, list[Message], Blob], Turn]


@dataclass(frozen=True)
class Timed:
    """One call of both sides."""

    count: int  # of the calls that each side had made by then
    draw: int
    outputs: tuple[tuple[Message, Blob], ...]  # the baseline's, and the candidate's
    distance: float  # between the two
    same: bool  # to the bit
    repeats: int | None  # the earlier call whose right answer the candidate gave again, where the baseline did not

    @property
    def case(self) -> Question:
        return replace(FIRST, name=str(self.draw))


class Match:
    def __init__(self, trial: Trial, baseline: Side, candidate: Side, dice: random.Random) -> None:
        self.trial, self.sides, self.dice = trial, (baseline, candidate), dice
        self.calls, self.drift = 0, Drift()
        self.made = 0, 0  # the bytes of each side's last outputs
        self._answers: dict[int, tuple[int, int, float]] = {}  # by fingerprint: the call, the baseline's, the distance
        self._kept: dict[str, Timed] = {}

    def play(self, candidate_first: bool, count: int, move: Move = Side.turn) -> SamplePair:
        """Raises Stopped if the candidate fails, and Unable if the baseline does."""
        oracle, problem = self.trial.rig.oracle, self.trial.pair.problem
        draws = [self.dice.randrange(FIRST_SECRET_DRAW, 10 * FIRST_SECRET_DRAW) for _ in range(count)]
        fresh, (inputs,) = oracle.ask("fresh", problem, numbers=draws)
        ours, theirs = self._turns(candidate_first, lambda side: move(side, fresh["calls"], inputs))
        screened, _ = oracle.ask("screen", problem, ours.blob, theirs.blob, reports=[ours.reports, theirs.reports])
        for at, (draw, seen) in enumerate(zip(draws, screened["calls"], strict=True)):
            self._note(draw, seen, tuple((turn.reports[at], turn.blob) for turn in (ours, theirs)))
        self.made = ours.made, theirs.made
        return ours.sample, theirs.sample

    def _turns(self, candidate_first: bool, turn_of: Callable[[Side], Turn]) -> tuple[Turn, Turn]:
        if not candidate_first:
            return self._baselines(turn_of), turn_of(self.sides[1])
        try:
            theirs = turn_of(self.sides[1])
        except Stopped:
            self._baselines(turn_of)  # a cache that both fill up is no fault of the candidate's
            raise
        return self._baselines(turn_of), theirs

    def _baselines(self, turn_of: Callable[[Side], Turn]) -> Turn:
        try:
            return turn_of(self.sides[0])
        except Stopped as stopped:
            raise Unable(f"the baseline {stopped.message}") from None

    def _note(self, draw: int, seen: Message, outputs: tuple[tuple[Message, Blob], ...]) -> None:
        self.calls, distance, kept = self.calls + 1, seen["distance"], self._kept
        call, expected, then = self._answers.setdefault(seen["actual"], (self.calls, seen["expected"], distance))
        repeats = call if expected != seen["expected"] and FARTHER * then < distance else None
        timed = Timed(self.calls, draw, outputs, distance, seen["same"], repeats)
        self.drift.note(seen)
        if repeats:
            kept.setdefault("repeated", timed)
        if "farthest" not in kept or distance > kept["farthest"].distance:
            kept["farthest"] = timed
        if self.dice.randrange(self.calls) == 0:  # in the end, each call is as likely as any other
            kept["any"] = timed

    def again(self, case: Question) -> Outcome:
        """A probe's case as one more timed call: the path that was timed must be the one that was probed."""
        trial = self.trial
        told, (inputs,) = trial.rig.oracle.ask("inputs", trial.pair.problem, case=case.id, variant={}, step=0)
        turn = self.sides[1].turn([told["call"] | {"tensors": told["tensors"]}], inputs)
        return Outcome(case, comparison=self._compared(case, turn.reports[0], turn.blob))

    @property
    def suspects(self) -> dict[str, Timed]:
        return {why: self._kept[why] for why in ("repeated", "any", "farthest") if why in self._kept}

    def judge(self, timed: Timed, side: int = 1) -> Comparison:
        return self._compared(timed.case, *timed.outputs[side])

    def _compared(self, case: Question, report: Message, blob: Blob) -> Comparison:
        trial = self.trial
        fields: Message = {"case": case.id, "report": report, "rule": trial.rig.rule(trial.precision)}
        return Comparison.from_json(trial.rig.oracle.ask("compare_timed", trial.pair.problem, blob, **fields)[0])
