"""Runs the cases that a finding's command spells, as often as asked."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace

from kernvet.core.case import ONLY, Case
from kernvet.core.result import BadInput, Finding, ProbeSummary, Status, rate
from kernvet.core.stop import StopKind
from kernvet.judge import evidence, remarks, sizes
from kernvet.judge.account import Account
from kernvet.judge.settings import Settings
from kernvet.probes import PROBES
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.rig import Demands, Rig
from kernvet.probes.trial import Trial
from kernvet.problems.pair import Pair
from kernvet.worker.client import Stopped


def question_of(case: Case, demands: Demands) -> Question:
    name, shortened, steps = case.name.partition(ONLY)
    for probe in PROBES:
        if probe.name == case.probe and (steps or not shortened) and (question := probe.question(name, demands)):
            return replace(question, steps=steps)
    raise BadInput(f"--case {case.id} is not a case. Copy the command from a finding.")


def rerun(rig: Rig, pair: Pair, settings: Settings, cases: list[Question], repeat: int) -> Account:
    with closing(Trial(sizes.patient(rig), pair)) as trial:
        return repeated(trial, settings, cases, repeat)


def repeated(trial: Trial, settings: Settings, cases: list[Question], repeat: int) -> Account:
    """Run `cases` in order in a fresh worker, `repeat` times, and judge the last. Each kind of failure counts apart."""
    outcomes = [_stuck_is_hung(evidence.run_alone(trial, cases, number)) for number in range(repeat)]
    kinds: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.verdict:
            kinds[outcome.verdict].append(outcome)
    account, probe = Account(outcomes=outcomes[:1]), cases[-1].probe
    account.findings = [_finding(trial, settings, cases, failed, outcomes) for failed in kinds.values()]
    account.rates = [rate(kind, len(failed), repeat) for kind, failed in kinds.items() if repeat > 1]
    if kinds:
        account.probes = [ProbeSummary(probe, Status.FAILED, f"{sum(map(len, kinds.values()))} of {repeat}")]
        return account
    account.rates = [rate("any failure", 0, repeat)] if repeat > 1 else []
    account.reason = next((outcome.message for outcome in outcomes if not outcome.held), "")
    account.probes = [
        ProbeSummary(probe, Status.SKIPPED if account.reason else Status.OK, f"only {cases[-1].id} was run")
    ]
    account.notes = remarks.on_held(outcomes[:1])
    return account


def _finding(
    trial: Trial, settings: Settings, cases: list[Question], failed: list[Outcome], outcomes: list[Outcome]
) -> Finding:
    runs = len(failed) + sum(outcome.held for outcome in outcomes)  # a run that failed otherwise was not right either
    found = evidence.finding(trial, failed[0], evidence.Replays(cases, runs - 1, len(failed) - 1), settings)
    if len(failed) == len(outcomes):
        return found
    repeat = max(evidence.FLAKY_REPEATS, len(outcomes))
    return replace(
        found,
        message=f"in {len(failed)} of {len(outcomes)} runs of the same calls, {failed[0].message}",
        replay=replace(settings, precision=trial.precision).command("replay", trial.pair, cases, repeat),
    )


def _stuck_is_hung(outcome: Outcome) -> Outcome:
    if outcome.stopped is None or outcome.stopped.stuck_at is None:
        return outcome
    return replace(outcome, stopped=Stopped(StopKind.HUNG, f"never left the loop at {outcome.stopped.stuck_at}"))
