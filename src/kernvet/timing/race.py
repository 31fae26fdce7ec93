"""One whole timing, in new workers: its speedup, or the evidence against the candidate."""

import random
import statistics
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.trial import Trial
from kernvet.results import Speedup
from kernvet.runtime.channel import Message
from kernvet.timing import bounds, paired, sides
from kernvet.timing.match import Match, Timed
from kernvet.timing.plan import EAGER, Plan
from kernvet.timing.samples import SamplePair
from kernvet.worker.client import Stopped

BURST, BURST_BYTES = 8, 2**28  # calls back to back, and what they may hold
TRIALS = 5  # calls that show whether a cheaper arithmetic makes the baseline faster


class Drifted(Exception):
    """A stateful candidate's timed outputs left the baseline's, and no envelope follows so many calls."""


@dataclass(frozen=True)
class Race:
    speedup: Speedup
    calls: int
    failures: dict[str, tuple[Timed, Comparison]]  # by why the call was judged
    lapses: Sequence[Outcome]  # of the probes' cases
    hidden: bounds.Hidden
    reported: float  # the candidate's own word for its time
    floor: float

    @property
    def wrong(self) -> bool:
        return bool(self.failures or self.lapses)


def race(trial: Trial, plan: Plan, probed: Sequence[Question] = ()) -> Race:
    """`probed` are cases that held, which the timed worker is then given too.

    Raises Stopped if the candidate fails while it is timed, and Unable if there is nothing to compare it with.
    """
    cold = (plan.cache or ("warm" if trial.rig.server.device == "cpu" else "cold")) == "cold"
    traffic, dice = trial.rig.oracle.ask("traffic", trial.pair.problem)[0], random.SystemRandom()
    precision = _faster_precision(trial, plan, cold)
    with sides.baseline(trial, plan, precision, cold) as ours, sides.candidate(trial, cold) as theirs:
        match = Match(trial, ours, theirs, dice)
        pairs = paired.sample(match.play, plan, dice)
        lapses = [outcome for outcome in map(match.again, probed) if outcome.verdict]
        match.play(False, max(1, min(BURST, BURST_BYTES // max(1, traffic["bytes"]))), sides.Side.burst)
        peaks = _peak_bytes(ours), _peak_bytes(theirs)
    hidden = bounds.hidden(pairs)
    speedup = paired.speedup(pairs, hidden.seconds)
    speedup = replace(
        speedup,
        baseline=plan.baseline,
        precision=precision,
        cache="cold" if cold else "warm",
        reference_peak_bytes=peaks[0],
        candidate_peak_bytes=peaks[1],
        bytes_per_second=traffic["bytes"] / speedup.candidate_seconds,
        device_bytes_per_second=traffic["bandwidth"],
    )
    failures = _failures(match, plan, exact=plan.baseline == EAGER and precision is None)
    return Race(speedup, match.calls, failures, lapses, hidden, _reported(pairs), _floor(match, traffic, pairs))


def _floor(match: Match, traffic: Message, pairs: list[SamplePair]) -> float:
    """A busy machine slows a large copy far more than a short call, so the baseline's own rate counts too."""
    ours, theirs = (min(traffic["changing"], made) for made in match.made)
    return bounds.floor(theirs, max(traffic["bandwidth"], ours / min(baseline.seconds for baseline, _ in pairs)))


def _reported(pairs: list[SamplePair]) -> float:
    return statistics.median(candidate.seconds for _, candidate in pairs)


def _peak_bytes(side: sides.Side) -> int | None:
    with suppress(Stopped):  # a profiler that fails is no fault of the kernel's
        return side.peak_bytes()
    return None


def _failures(match: Match, plan: Plan, exact: bool) -> dict[str, tuple[Timed, Comparison]]:
    """`exact` says that the baseline is the reference itself, whose own bits need no envelope."""
    suspects = {why: timed for why, timed in match.suspects.items() if not (exact and timed.same)}
    if match.trial.survey.stateful:
        if account := match.drift.account:
            raise Drifted(account) if match.drift.unlike_rounding else Unable(f"{account}, as rounding may cause")
        return {}
    for timed in () if plan.against_reference else suspects.values():
        if match.judge(timed, side=0).standing is Standing.OUTSIDE:
            raise Unable(f"the baseline {plan.baseline} is wrong when it is timed")
    judged = {why: (timed, match.judge(timed)) for why, timed in suspects.items()}
    return {why: found for why, found in judged.items() if found[1].standing is Standing.OUTSIDE}


def _faster_precision(trial: Trial, plan: Plan, cold: bool) -> str | None:
    """The baseline may use the arithmetic that the candidate was allowed, and does unless that slows it."""
    allowed, on_cpu = trial.precision, trial.rig.server.device == "cpu"
    if allowed is None or not plan.against_reference or (on_cpu and allowed == "tf32"):
        return None
    fresh, (inputs,) = trial.rig.oracle.ask("fresh", trial.pair.problem, numbers=[0])
    times: dict[str | None, float] = {}
    for precision in dict.fromkeys([None, None if on_cpu else "tf32", allowed]):
        with ExitStack() as stack, suppress(Stopped, Unable):
            side = stack.enter_context(sides.baseline(trial, plan, precision, cold))
            times[precision] = min(side.turn(fresh["calls"], inputs).sample.seconds for _ in range(TRIALS))
    return min(times, key=times.__getitem__, default=None)
