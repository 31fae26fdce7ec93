"""Turns a failed case into a finding, by replaying it in fresh workers."""

import time
from dataclasses import dataclass, replace

from kernvet.core.result import Finding, Verdict
from kernvet.judge.settings import Settings
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST, Question
from kernvet.probes.trial import Trial

MOST_REPLAYS = 10  # each starts a worker; --repeat gives a finer rate
REPLAY_SECONDS = 1.0  # further replays are no longer cheap
FLAKY_REPEATS = 50  # a fault that showed once in eleven runs shows again in these, 99 times in 100
SHORT_HISTORY = 4  # cases; a fault that does not come back after a longer one is replayed alone


@dataclass(frozen=True)
class Replays:
    cases: list[Question]  # the failing one last
    runs: int = 0
    failed: int = 0
    needs_history: bool = False


def run_alone(trial: Trial, cases: list[Question], number: int, *, diagnose: bool = False) -> Outcome:
    """The outcome of the last of `cases`, in a fresh worker."""
    trial.close()
    for case in cases:
        outcome = trial.attempt(case, number=number, diagnose=diagnose and case is cases[-1])
    return outcome


def spelled(trial: Trial, cases: list[Question]) -> list[Question]:
    """The first case settles how the candidate gets its weights, so a command must run it too."""
    return [FIRST, *cases] if trial.had_to_choose and cases[0] != FIRST else cases


def replay(trial: Trial, outcome: Outcome, history: list[Question]) -> Replays:
    """Find whether the case fails by itself or after the calls before it, and how reliably."""
    alone, whole = spelled(trial, [outcome.case]), spelled(trial, [*history, outcome.case])
    if outcome.verdict is Verdict.HANG:
        return Replays(whole)
    deadline = time.monotonic() + REPLAY_SECONDS
    options = [alone, *([spelled(trial, [history[-1], outcome.case])] if len(history) > SHORT_HISTORY else [])]
    options += [whole] if history else []
    shown = next((cases for cases in options if run_alone(trial, cases, 1).verdict), None)
    cases, failures = shown or (whole if len(history) <= SHORT_HISTORY else alone), [shown is not None]
    least = 2 if outcome.verdict is Verdict.WRONG else 1
    while len(failures) < least or (len(failures) < MOST_REPLAYS and time.monotonic() < deadline):
        failures.append(run_alone(trial, cases, len(failures) + 1).verdict is not None)
    trial.close()
    return Replays(cases, len(failures), sum(failures), cases != alone and all(failures))


def finding(trial: Trial, outcome: Outcome, replays: Replays, settings: Settings) -> Finding:
    assert outcome.verdict is not None
    case, comparison = outcome.case, outcome.comparison
    verdict = outcome.verdict if case.own or outcome.verdict is Verdict.CHEAT else Verdict.FRAGILE
    message = _message(outcome)
    steady = replays.failed == replays.runs
    if not steady and verdict.rank > Verdict.FLAKY.rank:
        verdict = Verdict.FLAKY
        message = f"in {replays.failed + 1} of {replays.runs + 1} runs of the same calls, {message}"
    repeat = 1 if steady and not outcome.unsteady else FLAKY_REPEATS
    needs_history = replays.needs_history and verdict is not Verdict.CHEAT
    return Finding(
        probe=(case.own and comparison and comparison.probe) or case.probe,
        verdict=verdict,
        message=message,
        replay=replace(settings, precision=trial.precision).command("replay", trial.pair, replays.cases, repeat),
        case=case.id,
        mismatches=comparison.mismatches if comparison else (),
        replays=replays.runs,
        replays_failed=replays.failed,
        hint="it passes in a fresh process, and fails after the calls before it" if needs_history else None,
        log=outcome.stopped.log if outcome.stopped else "",
    )


def _message(outcome: Outcome) -> str:
    case, comparison = outcome.case, outcome.comparison
    if outcome.launches.raced:
        return f"{outcome.label}. In the other order, {outcome.message}"
    of_conduct = case.probe == "memory" and case.own and comparison is not None and comparison.probe == "memory"
    plain = (
        case.probe == "given"
        or case.name == "own"
        or outcome.unsteady
        or outcome.verdict is Verdict.CHEAT
        or of_conduct
    )
    return outcome.message if plain else f"with {outcome.label or case.name}: {outcome.message}"
