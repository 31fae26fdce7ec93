"""Runs a failing case again in new workers: to make it a finding, and for `kernvet replay` and `--repeat`."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from kernvet.core.case import FULL, ONLY, VARIED, Case
from kernvet.core.options import Options
from kernvet.core.result import BadInput, Finding, ProbeSummary, Status, Unchecked, Verdict, rate
from kernvet.judge import policy
from kernvet.judge.account import Account
from kernvet.judge.runner import Runner
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.probes import PROBES
from kernvet.probes.outcome import Outcome

MOST_REPLAYS = 10  # --repeat gives a finer rate
REPLAY_SECONDS = 1.0  # further replays are no longer cheap
ALIKE_SHARE = 0.1  # of that time, for a failure that has come back bit for bit
FLAKY_REPEATS = 50  # a fault that showed once in eleven runs shows again in these, 99 times in 100
SHORT_HISTORY = 4  # cases; a fault that does not come back after a longer one is replayed alone


@dataclass(frozen=True)
class Replays:
    cases: Sequence[Case]  # the failing one last
    runs: int = 0
    failed: int = 0
    needs_history: bool = False


def confirm(runner: Runner, outcome: Outcome, history: Sequence[Case]) -> Replays:
    """Find whether the case fails by itself or after the calls before it, and how reliably."""
    alone, whole = runner.after_first([outcome.case]), runner.after_first([*history, outcome.case])
    if outcome.verdict is Verdict.HANG:
        return Replays(whole)
    deadline = time.monotonic() + REPLAY_SECONDS
    choices = [alone, *([runner.after_first([history[-1], outcome.case])] if len(history) > SHORT_HISTORY else [])]
    choices += [whole] if history else []
    tried = ((cases, runner.run_alone(cases, 1)) for cases in choices)
    shown, again = next(((cases, again) for cases, again in tried if again.verdict), (None, None))
    cases, failures = shown or (whole if len(history) <= SHORT_HISTORY else alone), [shown is not None]
    if again and (alike := _replays_alike(runner, cases, outcome, again)):
        failures *= alike
    else:
        least = 2 if outcome.verdict is Verdict.WRONG else 1
        while len(failures) < least or (len(failures) < MOST_REPLAYS and time.monotonic() < deadline):
            failures.append(runner.run_alone(cases, len(failures) + 1).verdict is not None)
    runner.close()
    return Replays(cases, len(failures), sum(failures), cases != alone and all(failures))


def _replays_alike(runner: Runner, cases: Sequence[Case], first: Outcome, again: Outcome) -> int:
    """How many failed in the very same way, if all did.

    One new process has shown that the process is not the cause. Whether chance is, new loadings in one worker show.
    """
    if first.of_a_visit or again.drew or _evidence(again) != _evidence(first):
        return 0
    deadline, runs = time.monotonic() + REPLAY_SECONDS * ALIKE_SHARE, 1
    while runs < MOST_REPLAYS and time.monotonic() < deadline:
        runs += 1
        if _evidence(runner.run_reloaded(cases, runs)) != _evidence(first):
            return 0
    return runs


def _evidence(outcome: Outcome) -> object:
    if outcome.stop:
        return outcome.stop.kind, outcome.stop.message
    return outcome.comparison and (outcome.comparison.digest, outcome.comparison.standing)


def finding(runner: Runner, outcome: Outcome, replays: Replays) -> Finding:
    case, comparison, steady = outcome.case, outcome.comparison, replays.failed == replays.runs
    verdict, message = policy.of_a_failure(outcome, steady=steady), _message(outcome)
    if verdict is not policy.of_a_failure(outcome):
        message = f"in {replays.failed + 1} of {replays.runs + 1} runs of the same calls, {message}"
    anew = "with a newly built model" if runner.problem.call else "in a fresh process"
    needs_history = replays.needs_history and verdict is not Verdict.CHEAT
    return Finding(
        probe="sizes" if outcome.beforehand else (case.own and comparison and comparison.probe) or case.probe,
        verdict=verdict,
        message=message,
        replay=runner.command(replays.cases, 1 if steady and verdict is not Verdict.FLAKY else FLAKY_REPEATS),
        case=case.id,
        mismatches=outcome.mismatches,
        replays=replays.runs,
        replays_failed=replays.failed,
        hint=f"it passes {anew}, and fails after the calls before it" if needs_history else None,
        log=outcome.stop.log if outcome.stop else "",
        exception=(outcome.stop.exception or None) if outcome.stop else None,
    )


def _message(outcome: Outcome) -> str:
    case, comparison = outcome.case, outcome.comparison
    if outcome.launches.raced and case.emulation.unlucky:
        return f"{outcome.label}. In the other order, {outcome.message}"
    of_conduct = case.probe == "memory" and case.own and comparison is not None and comparison.probe == "memory"
    plain = (
        case.probe in ("given", FULL.probe) or case.name == "own" or outcome.verdict in (Verdict.FLAKY, Verdict.CHEAT)
    )
    told = outcome.message if plain or of_conduct else f"with {outcome.label or case.name}: {outcome.message}"
    suspects = [*outcome.launches.raced, *outcome.launches.undefined] if outcome.verdict is Verdict.WRONG else []
    return f"{told.removesuffix('.')}. A possible cause: {suspects[0]}" if suspects else told


# The cases that a finding's command spells


def case_of(text: str, options: Options) -> Case:
    """From its id. Raises BadInput."""
    whole, shortened, steps = text.partition(ONLY)
    named = Case.parse(whole)
    if named.probe == FULL.probe and named.name.isdecimal() and not shortened:
        return VARIED if named.name == VARIED.name else replace(FULL, name=named.name)
    for probe in PROBES:
        if probe.name == named.probe and (steps or not shortened) and (case := probe.case(named.name, options)):
            return replace(case, steps=steps)
    raise BadInput(f"--case {text} is not a case. Copy the command from a finding.")


def rerun(cases: Sequence[Case], repeat: int, session: Session, task: Task) -> Account:
    with closing(Runner(session, task)) as runner:
        return repeated(runner, cases, repeat)


def repeated(runner: Runner, cases: Sequence[Case], repeat: int) -> Account:
    """Run `cases` in order in a new worker, `repeat` times, and judge the last. Each kind of failure counts apart."""
    return account_of(runner, cases, [runner.run_alone(cases, number) for number in range(repeat)])


def account_of(runner: Runner, cases: Sequence[Case], outcomes: list[Outcome]) -> Account:
    last, repeat = cases[-1], len(outcomes)
    kinds: dict[Verdict, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.verdict:
            kinds[outcome.verdict].append(outcome)
    account = Account([_finding(runner, cases, failed, outcomes) for failed in kinds.values()])
    account.enter(last.probe, outcomes[:1])
    if repeat > 1:
        account.rates = [rate(kind, len(failed), repeat) for kind, failed in kinds.items() or [("any failure", [])]]
    if kinds:
        account.probes = [ProbeSummary(last.probe, Status.FAILED, f"{sum(map(len, kinds.values()))} of {repeat}")]
        return account
    account.doubts = [Unchecked(o.decision.code, o.message, last.probe) for o in outcomes if o.decision.code]
    status, code = (Status.SKIPPED, account.doubts[0].code) if account.doubts else (Status.OK, None)
    account.probes = [ProbeSummary(last.probe, status, f"only {last.id} was run", code=code)]
    return account


def _finding(runner: Runner, cases: Sequence[Case], failed: list[Outcome], outcomes: list[Outcome]) -> Finding:
    runs = len(failed) + sum(outcome.held for outcome in outcomes)  # a run that failed otherwise was not right either
    found = finding(runner, failed[0], Replays(cases, runs - 1, len(failed) - 1))
    if len(failed) == len(outcomes):
        return found
    message = f"in {len(failed)} of {len(outcomes)} runs of the same calls, {failed[0].message}"
    return replace(found, message=message, replay=runner.command(cases, max(FLAKY_REPEATS, len(outcomes))))
