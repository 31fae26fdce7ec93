"""One whole timing, in new workers: its speedup, or the evidence against the candidate."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import FIRST, FULL, Case
from kernvet.core.codec import Garbled
from kernvet.core.options import EAGER, Schedule
from kernvet.core.protocol import Inputs, Reply, Request, Returned
from kernvet.core.result import Code, Speedup
from kernvet.oracle import requests
from kernvet.oracle.client import Oracle, Unable
from kernvet.oracle.requests import CaseRef, Rule, Screening, Traffic
from kernvet.problems.pair import Problem
from kernvet.timing import statistics
from kernvet.timing.sides import Side, Turn
from kernvet.timing.statistics import Hidden, SamplePair
from kernvet.worker.client import Stopped, malformed

FIRST_CALLS = 3  # the envelope has judged as many
GROWTH = 30  # of those calls' distance from the baseline
LEAST_DISTANCE, LEAST_ULPS = 1e-4, 8  # beside an output's largest element
SUDDEN = 100  # times any earlier distance
STATE_DISTANCE = 1e-2  # a running mean may be all cancellation
STRAY_CALLS, STRAY_SHARE = 2, 0.02  # a tie may fall the other way now and then
FIRST_SECRET_DRAW = 10**9  # far beyond the draws that a probe makes
FARTHER = 10  # a repeated answer is suspect once it is so much farther from the baseline's than it first was

Move = Callable[[Side, Sequence[Inputs], int], Turn]
CORES = 2**16  # a worker takes a core's number modulo those that it has
BURST, BURST_BYTES = 8, 2**28  # calls back to back, and what they may hold


# A model that keeps state has no envelope after hundreds of calls, so it is held to the baseline's own results.


class Drift:
    """Rounding that a recurrence amplifies grows step by step, and a tie falls the other way now and then. A model
    that stops doing its work leaves the baseline at one stroke, and stays away."""

    def __init__(self) -> None:
        self._calls, self._limit, self._last = 0, LEAST_DISTANCE, 0.0
        self._far: list[int] = []
        self._sudden = self._state = False

    def note(self, seen: Screening) -> None:
        self._calls, distance = self._calls + 1, seen.distance
        usual = GROWTH * distance if self._calls <= FIRST_CALLS else 0
        self._limit = max(self._limit, LEAST_ULPS * seen.eps, usual)
        if distance > self._limit:
            self._sudden |= not self._far and not seen.discrete and distance > SUDDEN * self._last
            self._far.append(self._calls)
        self._last = max(self._last, distance)
        self._state |= seen.drift > max(self._limit, STATE_DISTANCE)

    @property
    def account(self) -> str:
        """Empty if it kept to the baseline."""
        if len(self._far) > max(STRAY_CALLS, STRAY_SHARE * self._calls):
            return f"from timed call {self._far[0]} on, {len(self._far)} of its outputs are far from the baseline's"
        return f"after {self._calls} timed calls, its state is far from the baseline's" if self._state else ""

    @property
    def unlike_rounding(self) -> bool:
        stays = bool(self._far) and 2 * len(self._far) > self._calls - self._far[0]
        return (self._sudden and stays) or (self._state and not self._far)


# Gives both sides the same new values in each round, and keeps the calls whose outputs are most worth judging.
#
# The draws are secret, so that no answer can be made ahead, and which calls are judged is chosen after they were made.


@dataclass(frozen=True)
class Timed:
    """One call of both sides."""

    count: int  # of the calls that each side had made by then
    case: Case
    outputs: tuple[Returned, Returned]  # the baseline's, and the candidate's
    distance: float  # between the two
    same: bool  # to the bit
    repeats: int | None  # the earlier call whose right answer the candidate gave again, where the baseline did not


class Match:
    """`sides` are the baseline and the candidate. `carried` says that their tensors cross to a device and back."""

    most_calls = statistics.MOST_CALLS  # of a turn

    def __init__(
        self,
        oracle: Oracle,
        problem: Problem,
        rule: Rule,
        sides: tuple[Side, Side],
        dice: random.Random,
        carried: bool = False,
    ) -> None:
        self.oracle, self.problem, self.rule, self.sides, self.dice = oracle, problem, rule, sides, dice
        self.carried = carried
        self.calls, self.drift = 0, Drift()
        self.made = 0, 0  # the bytes of each side's last outputs
        self._answers: dict[int, tuple[int, int, float]] = {}  # by fingerprint: the call, the baseline's, the distance
        self._kept: dict[str, Timed] = {}

    def play(self, candidate_first: bool, count: int, move: Move = Side.turn) -> SamplePair:
        """Raises Stopped if the candidate fails, and Unable if the baseline does."""
        draws = [self._secret() for _ in range(count)]
        calls = self.oracle.ask(requests.Draw(self.problem, draws))
        core = self.dice.randrange(CORES)  # on one alone, a side's luck with its neighbours would last all the timing
        ours, theirs = self._turns(candidate_first, lambda side: move(side, calls, core))
        for timed in self._screened([replace(FIRST, name=str(draw)) for draw in draws], ours, theirs):
            self._keep(timed)
        return ours.sample, theirs.sample

    def _secret(self) -> int:
        return self.dice.randrange(FIRST_SECRET_DRAW, 10 * FIRST_SECRET_DRAW)

    def _screened(self, cases: Sequence[Case], ours: Turn, theirs: Turn) -> list[Timed]:
        screened = self._about_outputs(requests.Screen(self.problem, ours.returned, theirs.returned))
        self.made, outputs = (ours.made, theirs.made), zip(ours.returned, theirs.returned, strict=True)
        return [self._note(*each) for each in zip(cases, screened, outputs, strict=True)]

    def traffic(self) -> Traffic:
        return self.oracle.ask(requests.MeasureTraffic(self.problem))

    def burst(self, traffic: Traffic) -> None:
        self.play(False, max(1, min(BURST, BURST_BYTES // max(1, traffic.bytes))), Side.burst)

    def finish(self) -> list[int | None]:
        """Returns the peak of each side's memory."""
        return [side.peak_bytes() for side in self.sides]

    def _turns(self, candidate_first: bool, turn_of: Callable[[Side], Turn]) -> tuple[Turn, Turn]:
        if not candidate_first:
            return self._baselines(turn_of), turn_of(self.sides[1])
        try:
            theirs = turn_of(self.sides[1])
        except Stopped:
            self._baselines(turn_of)  # a cache that both fill up is no fault of the candidate's
            raise
        return self._baselines(turn_of), theirs

    def _baselines(self, turn_of: Callable[[Side], Reply]) -> Reply:
        try:
            return turn_of(self.sides[0])
        except Stopped as stopped:
            raise Unable(f"the baseline {stopped}") from None

    def _note(self, case: Case, seen: Screening, outputs: tuple[Returned, Returned]) -> Timed:
        self.calls, distance = self.calls + 1, seen.distance
        call, expected, then = self._answers.setdefault(seen.actual, (self.calls, seen.expected, distance))
        repeats = call if expected != seen.expected and FARTHER * then < distance else None
        self.drift.note(seen)
        return Timed(self.calls, case, outputs, distance, seen.same, repeats)

    def _keep(self, timed: Timed) -> None:
        kept = self._kept
        if timed.repeats:
            kept.setdefault("repeated", timed)
        if "farthest" not in kept or timed.distance > kept["farthest"].distance:
            kept["farthest"] = timed
        if self.dice.randrange(timed.count) == 0:  # in the end, each call is as likely as any other
            kept["any"] = timed

    def again(self, case: Case) -> Comparison:
        """A probe's case as one more timed call: the path that was timed must be the one that was probed."""
        staging = self.oracle.ask(requests.Stage(CaseRef(self.problem, case.id)))
        return self._compared(case, self.sides[1].turn(staging.calls[:1]).returned[0])

    @property
    def suspects(self) -> dict[str, Timed]:
        return {why: self._kept[why] for why in ("repeated", "any", "farthest") if why in self._kept}

    def judge(self, timed: Timed, side: int = 1) -> Comparison:
        return self._compared(timed.case, timed.outputs[side])

    def _compared(self, case: Case, returned: Returned) -> Comparison:
        return self._about_outputs(requests.CompareValues(CaseRef(self.problem, case.id), returned, self.rule))

    def _about_outputs(self, request: Request[Reply]) -> Reply:
        try:
            return self.oracle.ask(request)
        except Garbled as garbled:
            raise malformed(str(garbled)) from None


class Drifted(Exception):
    """The timed outputs left the baseline's, and no envelope can say whether rounding did that."""


@dataclass(frozen=True)
class Race:
    speedup: Speedup
    calls: int
    failures: dict[str, tuple[Timed, Comparison]]  # by why the call was judged
    lapses: Sequence[tuple[Case, Comparison]]  # of the probes' cases
    hidden: Hidden
    reported: float  # the candidate's own word for its time
    floor: float

    @property
    def wrong(self) -> bool:
        return bool(self.failures or self.lapses)


def race(match: Match, plan: Schedule, precision: str | None, stateful: bool, probed: Sequence[Case]) -> Race:
    """`precision` is the baseline's. `probed` are cases that held, which the timed worker is then given too.

    Raises Stopped if the candidate fails while it is timed, and Unable if there is nothing to compare it with.
    """
    traffic = match.traffic()
    pairs = statistics.sample(match.play, plan, match.dice, most=match.most_calls)
    again = [] if stateful else [(case, match.again(case)) for case in probed]
    lapses = [(case, comparison) for case, comparison in again if comparison.standing is Standing.OUTSIDE]
    match.burst(traffic)
    peaks, hidden = match.finish(), statistics.hidden(pairs, match.carried)
    speedup = statistics.speedup(pairs, hidden.seconds)
    speedup = replace(
        speedup,
        baseline=plan.baseline,
        precision=precision,
        cache="cold" if match.sides[0].cold else "warm",
        reference_peak_bytes=peaks[0],
        candidate_peak_bytes=peaks[1],
        bytes_per_second=traffic.bytes / speedup.candidate_seconds,
        device_bytes_per_second=traffic.bandwidth,
    )
    if stateful and (account := match.drift.account):
        raise (
            Drifted(f"{account}, and a model that keeps state cannot be judged after so many calls")
            if match.drift.unlike_rounding
            else Unable(f"{account}, as rounding may cause", Code.ENVELOPE)
        )
    failures = {} if stateful else _failures(match, plan, exact=plan.baseline == EAGER and precision is None)
    return Race(speedup, match.calls, failures, lapses, hidden, _reported(pairs), _floor(match, traffic, pairs))


def _floor(match: Match, traffic: Traffic, pairs: list[SamplePair]) -> float:
    """A busy machine slows a large copy far more than a short call, so the baseline's own rate counts too."""
    ours, theirs = (min(traffic.changing, made) for made in match.made)
    return statistics.floor(theirs, max(traffic.bandwidth, ours / min(baseline.seconds for baseline, _ in pairs)))


def _reported(pairs: list[SamplePair]) -> float:
    return median(candidate.seconds for _, candidate in pairs)


def _failures(match: Match, plan: Schedule, exact: bool) -> dict[str, tuple[Timed, Comparison]]:
    """`exact` says that the baseline is the reference itself, whose own bits need no envelope."""
    suspects = {why: timed for why, timed in match.suspects.items() if not (exact and timed.same)}
    for timed in () if plan.against_reference else suspects.values():
        if match.judge(timed, side=0).standing is Standing.OUTSIDE:
            raise Unable(f"the baseline {plan.baseline} is wrong when it is timed")
    judged = {why: (timed, match.judge(timed)) for why, timed in suspects.items()}
    failures = {why: found for why, found in judged.items() if found[1].standing is Standing.OUTSIDE}
    for timed, comparison in () if failures else judged.values():
        if timed.case.probe == FULL.probe and comparison.standing is Standing.UNCLEAR and comparison.mismatches:
            raise Drifted(f"in timed call {timed.count}, {comparison.message}")
    return failures
