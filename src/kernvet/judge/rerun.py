"""Runs the cases that a finding's command spells."""

from contextlib import closing
from dataclasses import replace

from kernvet.judge import doubts, evidence, sizes
from kernvet.judge.account import Account
from kernvet.judge.settings import Settings
from kernvet.probes import PROBES
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Probe
from kernvet.probes.rig import Rig
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case, Suite
from kernvet.results import BadInput, ProbeSummary, Status
from kernvet.worker.client import Stopped, Trouble


def probe_of(case: Case) -> Probe:
    for probe in PROBES:
        if probe.name == case.probe and probe.knows(case.name):
            return probe
    raise BadInput(f"--case {case.id} is not a case. Copy the command from a finding.")


def rerun(rig: Rig, suite: Suite, settings: Settings, cases: list[Case], repeat: int) -> Account:
    """Run `cases` in order in a fresh worker, `repeat` times, and judge the last of them."""
    probe = probe_of(cases[-1])
    with closing(Trial(sizes.patient(rig), suite)) as trial:
        outcomes = [_stuck_is_hung(evidence.run_alone(trial, cases, number)) for number in range(repeat)]
    if failed := [outcome for outcome in outcomes if outcome.verdict]:
        replays = evidence.Replays(cases, repeat - 1, len(failed) - 1)
        found = evidence.finding(trial, failed[0], replays, settings, probe.own_inputs)
        summary = ProbeSummary(probe.name, Status.FAILED, f"{len(failed)} of {repeat}")
        return Account([found], probes=[summary], outcomes=outcomes)
    reason = "" if outcomes[0].held else outcomes[0].message
    summary = ProbeSummary(probe.name, Status.SKIPPED if reason else Status.OK, f"only {cases[-1].id} was run")
    return Account(probes=[summary], outcomes=outcomes, reason=reason, notes=doubts.remarks(outcomes[0]))


def _stuck_is_hung(outcome: Outcome) -> Outcome:
    if outcome.stopped is None or outcome.stopped.stuck_at is None:
        return outcome
    return replace(outcome, stopped=Stopped(Trouble.HUNG, f"never left the loop at {outcome.stopped.stuck_at}"))
