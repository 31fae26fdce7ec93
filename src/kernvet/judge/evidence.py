"""Turns a failed case into a finding, by replaying it in fresh workers."""

import time
from dataclasses import dataclass, replace

from kernvet.judge.settings import Settings
from kernvet.probes.outcome import Outcome
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case
from kernvet.results import Finding, Verdict

MOST_REPLAYS = 10
REPLAY_SECONDS = 1.0  # further replays are no longer cheap
FLAKY_REPEATS = 50  # a fault that showed once in eleven runs shows again in these, 99 times in 100
FIRST = Case("given", "0")


@dataclass(frozen=True)
class Replays:
    cases: list[Case]  # the failing one last
    runs: int = 0
    failed: int = 0


def run_alone(trial: Trial, cases: list[Case], number: int, *, diagnose: bool = False) -> Outcome:
    """The outcome of the last of `cases`, in a fresh worker."""
    trial.close()
    for case in cases:
        outcome = trial.attempt(case, number=number, diagnose=diagnose and case is cases[-1])
    return outcome


def replay(trial: Trial, outcome: Outcome, history: list[Case]) -> Replays:
    """Find whether the case fails by itself or after the calls before it, and how reliably."""
    # The first case settles how the candidate gets its weights, so the command must run it too.
    alone = [FIRST, outcome.case] if trial.had_to_choose and outcome.case != FIRST else [outcome.case]
    if outcome.verdict is Verdict.HANG:
        return Replays([*history, outcome.case])
    deadline = time.monotonic() + REPLAY_SECONDS
    failures = [run_alone(trial, alone, 1).verdict is not None]
    cases = alone if failures[0] or not history else [*history, outcome.case]
    failures = failures if cases is alone else []
    least = 2 if outcome.verdict is Verdict.WRONG else 1
    while len(failures) < least or (len(failures) < MOST_REPLAYS and time.monotonic() < deadline):
        failures.append(run_alone(trial, cases, len(failures) + 1).verdict is not None)
    trial.close()
    return Replays(cases, len(failures), sum(failures))


def finding(trial: Trial, outcome: Outcome, replays: Replays, settings: Settings, own_inputs: bool) -> Finding:
    assert outcome.verdict is not None
    verdict, message = outcome.verdict if own_inputs else Verdict.FRAGILE, outcome.message
    if not own_inputs:
        message = f"with {outcome.label}: {message}"
    steady = replays.failed == replays.runs
    if not steady and verdict.rank > Verdict.FLAKY.rank:
        verdict, message = (
            Verdict.FLAKY,
            f"in {replays.failed + 1} of {replays.runs + 1} runs of the same calls, {message}",
        )
    spelled = replace(settings, precision=trial.precision)
    return Finding(
        probe=(outcome.comparison and outcome.comparison.probe) or outcome.case.probe,
        verdict=verdict,
        message=message,
        replay=spelled.command("replay", trial.suite, replays.cases, 1 if steady else FLAKY_REPEATS),
        case=outcome.case.id,
        mismatches=outcome.comparison.mismatches if outcome.comparison else (),
        replays=replays.runs,
        replays_failed=replays.failed,
        hint="it passes in a fresh process, and fails after the calls before it"
        if _needs_history(trial, replays)
        else None,
        log=outcome.stopped.log if outcome.stopped else "",
    )


def _needs_history(trial: Trial, replays: Replays) -> bool:
    return len(replays.cases) > 1 + trial.had_to_choose and 0 < replays.runs == replays.failed
