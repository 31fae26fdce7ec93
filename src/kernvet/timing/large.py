"""A timing on a GPU at a size where the host would take a thousand times as long as the kernel.

Each side draws its inputs on the device. A sample of every output is screened, at places that a side learns only after
its call. Only the first call's outputs come to the host whole, and those of a call whose sample stands out.
"""

import math
import random
from dataclasses import replace

from kernvet.core.case import FULL
from kernvet.oracle.client import Oracle
from kernvet.oracle.requests import MeasureTraffic, Rule, StageWhole, Traffic
from kernvet.problems.pair import Problem
from kernvet.timing.rounds import Match, Move, Timed
from kernvet.timing.sides import Side, Turn
from kernvet.timing.statistics import TURN_SECONDS, SamplePair
from kernvet.worker.requests import HandOver, Release, Take

STANDS_OUT = 4.0  # times the distance of the farthest call that has been kept


class LargeMatch(Match):
    """With `sent`, the oracle draws for both sides. The outputs of `judged` sides are kept, the candidate's first."""

    most_calls = 1

    def __init__(
        self,
        oracle: Oracle,
        problem: Problem,
        rule: Rule,
        sides: tuple[Side, Side],
        *,
        sent: bool,
        judged: int,
        cut: bool,
    ) -> None:
        super().__init__(oracle, problem, rule, sides, random.SystemRandom(), carried=sent)
        self._judged, self._cut = judged, cut
        self._invocation = oracle.ask(StageWhole(problem, 0)).invocation
        self._slowest = math.inf  # of the last round's two calls

    def play(self, candidate_first: bool, count: int, move: Move = Side.turn) -> SamplePair:
        if move is not Side.turn:
            return super().play(candidate_first, count, move)
        ours, theirs = self._round(candidate_first, draw := self._secret())
        if not self.carried and not (ours.mark and ours.mark == theirs.mark):
            self.carried = True
            ours, theirs = self._round(candidate_first, draw := self._secret())
        self._slowest = max(turn.sample.seconds for turn in (ours, theirs))
        self._fetch(*self._screened([replace(FULL, name=str(draw))], ours, theirs))
        return ours.sample, theirs.sample

    def _round(self, candidate_first: bool, draw: int) -> tuple[Turn, Turn]:
        take, places = Take(draw, self._invocation), self.dice.getrandbits(62)
        if self.carried:
            staged = self.oracle.ask(StageWhole(self.problem, draw, sent=True))
            take = Take(draw, staged.invocation, staged.tensors)
        return self._turns(candidate_first, lambda side: side.large_turn(take, places, self._slowest < TURN_SECONDS))

    def _fetch(self, timed: Timed) -> None:
        """While the workers still hold its outputs."""
        if not self._judged or not (why := self._worth_judging(timed)):
            return
        theirs = self.sides[1].ask(HandOver())
        ours = self._baselines(lambda side: side.ask(HandOver())) if self._judged > 1 else timed.outputs[0]
        self._kept[why] = replace(timed, outputs=(ours, theirs), same=False)

    def _worth_judging(self, timed: Timed) -> str | None:
        if not self._kept:
            return "any"
        if timed.repeats and "repeated" not in self._kept:
            return "repeated"
        return "farthest" if timed.distance > STANDS_OUT * max(kept.distance for kept in self._kept.values()) else None

    def _keep(self, timed: Timed) -> None:
        """Of a burst, whose outputs have come whole."""
        if self._judged and (why := self._worth_judging(timed)):
            self._kept[why] = timed

    def traffic(self) -> Traffic:
        return self.oracle.ask(MeasureTraffic(self.problem, whole=True))

    def burst(self, traffic: Traffic) -> None:
        if not self._cut:
            super().burst(traffic)

    def finish(self) -> list[int | None]:
        """The oracle needs the memory next."""
        peaks = [side.peak_bytes(large=True) for side in self.sides]
        self._baselines(lambda side: side.ask(Release()))
        self.sides[1].ask(Release())
        return peaks
