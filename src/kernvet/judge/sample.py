"""Calls a candidate again and again on one case, where the reference is random and one call does not tell."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

from kernvet.contracts.comparison import Comparison
from kernvet.core.case import FIRSTS, RANDOM, Case
from kernvet.core.codec import Garbled
from kernvet.core.protocol import with_seeds
from kernvet.core.result import Code
from kernvet.judge.candidate import Candidate
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import CaseRef, CompareDistribution, PlanSample, Rule, Staging
from kernvet.probes.outcome import Outcome
from kernvet.worker import requests
from kernvet.worker.client import malformed

THOROUGH_WORK = 6.0  # of the probe `random`, beyond its least sample, in about seconds of interpreting
CASE_WORK = 4.0  # the most that a sample may take, unless a pass rests on its case
LEAST_WORK = 0.25  # is counted for any sample
PROBE_WORK = 3.0  # after so much of it, a probe puts no further case. So a check takes at most some hundred samples
NEEDED = ("given", RANDOM.probe)
UNSAMPLED = ("ties", "graph")  # ties may give another distribution, and a graph's calls cannot be repeated alone


def is_wanted(outcome: Outcome) -> bool:
    case, comparison = outcome.case, outcome.comparison
    if comparison is None or case.probe in UNSAMPLED or case.limit == "autocast":
        return False
    return comparison.wants_sample or (case.probe == RANDOM.probe and comparison.holds)


def is_spent(outcomes: list[Outcome]) -> bool:
    """Of one probe's."""
    spent = sum(outcome.effort for outcome in outcomes if outcome.sampled)
    return spent > PROBE_WORK and outcomes[0].case.probe not in NEEDED


def taken(candidate: Candidate, first: Outcome, ref: CaseRef, staging: Staging, rule: Rule, seconds: float) -> Outcome:
    """The case's outcome, in the light of a sample. Raises Stopped or Unable."""
    case, oracle = first.case, candidate.oracle
    assert first.comparison is not None
    plan, each = oracle.ask(PlanSample(ref, case.probe == RANDOM.probe)), first.launches.work
    work = plan.least * each + plan.seconds
    if work > CASE_WORK and case.probe not in NEEDED and case.id not in FIRSTS:
        raise Unable("the reference is random, and a sample of calls would take too long", Code.BUDGET)
    wanted = 0 if first.comparison.same_draws else plan.calls  # then only the step from call to call is in question
    calls = max(plan.least, min(wanted, int(THOROUGH_WORK / max(each, 1e-9)))) // 2 * 2
    candidate.worker.ask(requests.BeginSample(plan.names, plan.window))
    for number in range(calls):
        _call(candidate, case, staging, plan.seeds, number, seconds)
    try:
        sampled = oracle.ask(
            CompareDistribution(ref, staging.serial, candidate.worker.ask(requests.EndSample()), calls, rule)
        )
    except Garbled as garbled:
        raise malformed(str(garbled)) from None
    effort = first.effort + max(LEAST_WORK, work)
    return replace(first, comparison=_joined(case, first.comparison, sampled), effort=effort)


def _call(
    candidate: Candidate, case: Case, staging: Staging, places: Sequence[str], number: int, seconds: float
) -> None:
    """The generators are seeded once and then left to run, as for a user. A model that is built anew resets them."""
    plain, anew = replace(case, traced=False, conduct=None), candidate.survey.stateful
    if anew:
        candidate.begin(case, staging.form)
    seed = zlib.crc32(f"{candidate.task.problem.seed} {case.id} sample {number}".encode())
    calls = [
        replace(call, invocation=replace(call.invocation, frame=with_seeds(call.invocation.frame, places, seed + at)))
        for at, call in enumerate(staging.calls)
    ]
    seeds = [seed if anew or not number else None, *[None] * len(calls)]
    for step in range(len(calls)):
        candidate.call(plain, replace(staging, calls=calls, seeds=seeds), step, "", seconds, sampled=True)


def _joined(case: Case, first: Comparison, sampled: Comparison) -> Comparison:
    told = "was judged by its distribution alone, so an error below the bias that a sample shows would pass"
    loose = [(Code.ENVELOPE, f"{name} {told}") for name in first.loose[:1] if case.id in FIRSTS and sampled.holds]
    gaps, notes = (*first.gaps, *loose, *sampled.gaps), first.notes
    kept = {"loose": first.loose, "astray": first.astray, "same_draws": first.same_draws, "digest": first.digest}
    return replace(sampled, gaps=gaps, notes=notes, **kept)  # type: ignore[arg-type]
