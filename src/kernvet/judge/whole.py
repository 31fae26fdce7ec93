"""The probe `full`: a candidate that was judged at reduced size is run once at the given one."""

from contextlib import closing
from dataclasses import replace

from kernvet.contracts.comparison import Comparison
from kernvet.core.case import spell_sizes
from kernvet.core.result import HELD, BadInput, Finding, ProbeSummary, Status, Verdict
from kernvet.core.stop import Cause, StopKind
from kernvet.judge.account import Account
from kernvet.judge.settings import Settings
from kernvet.judge.sizes import only_reduced
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome, worst_error
from kernvet.probes.question import FIRST, Question
from kernvet.probes.rig import Rig
from kernvet.probes.sitting import Sitting, Way
from kernvet.problems.pair import Pair
from kernvet.worker.client import Stopped, Worker

FULL = Question("full", "0", own=True)


def at_given_size(rig: Rig, pair: Pair, settings: Settings, account: Account) -> None:
    """Adds to the account of a reduced problem. If the run holds, the result is no longer reduced."""
    reason = settings.unchosen("full") or _why_not(account)
    outcome = account.full or (Outcome(FULL, skipped=reason) if reason else attempt(rig, pair, account.way))
    if outcome.verdict:
        again = attempt(rig, pair, account.way)
        account.findings.append(_finding(outcome, again, pair, settings))
        account.speedup = None
        account.probes.append(ProbeSummary("full", Status.FAILED, "1 of 1 draw", worst_error([outcome])))
    elif outcome.held:
        told = f"1 draw at the given size; worst error {outcome.score:.2f} of the allowance"
        account.probes.append(ProbeSummary("full", Status.OK, told, outcome.score))
        account.findings = [only_reduced(found, HELD) if found.given_size else found for found in account.findings]
    else:
        account.probes.append(ProbeSummary("full", Status.SKIPPED, outcome.message))
    if (outcome.verdict or outcome.held) and not account.reason and all(f.probe == "full" for f in account.findings):
        account.notes.append(f"the probes other than `full` ran at {spell_sizes(account.cut)}")
        account.cut = {}
    account.outcomes.append(outcome)


def settles(found: Finding) -> bool:
    """Whether this probe would say if the finding stands: it is the first draw too."""
    return (found.probe, found.case, found.verdict) == ("given", FIRST.id, Verdict.WRONG)


def _why_not(account: Account) -> str | None:
    if account.programs:
        return "the given size is too slow to interpret"
    if any(found.verdict.rank < Verdict.FRAGILE.rank for found in account.findings):
        return "the candidate has failed already"
    return None if any(outcome.comparison for outcome in account.outcomes) else "no reduced size could be judged"


def attempt(rig: Rig, pair: Pair, way: Way) -> Outcome:
    oracle, rule = rig.oracle, rig.rule(rig.precision)
    try:
        chunk, _ = oracle.ask("chunk", pair.problem)
        if not chunk["cut"]:
            raise Unable("the given size is too large for this device, or has no batch to judge it by")
        small = replace(pair, problem=pair.problem.at(chunk["cut"]))
        with closing(Worker(rig.server, rig.limits)) as worker:
            sitting = Sitting(rig, small, rig.survey(small.problem), way, worker, chunk["given"])
            sitting.begin(FIRST)
            drawn, blobs = oracle.ask("whole", pair.problem)
            worker.ask("take", blobs.pop(), tensors=drawn["tensors"])
            report, blobs = worker.ask("call_once", seconds=rig.limits.call_seconds, frame=drawn["frame"])
        fields, _ = oracle.ask("compare_whole", pair.problem, *blobs, report=report, rule=rule)
    except (Unable, BadInput) as unable:
        return Outcome(FULL, skipped=str(unable))
    except Stopped as stopped:
        too_much = stopped.kind is StopKind.HUNG or Cause.MEMORY in stopped.causes
        return Outcome(FULL, skipped=f"the candidate {stopped.message}") if too_much else Outcome(FULL, stopped=stopped)
    outcome = Outcome(FULL, comparison=Comparison.from_json(fields))
    doubt = outcome.verdict and outcome.differs_in_values and sitting.pairing.doubt(False)
    return outcome.set_aside(doubt) if doubt else outcome


def _finding(outcome: Outcome, again: Outcome, pair: Pair, settings: Settings) -> Finding:
    assert outcome.verdict is not None
    return Finding(
        "full",
        min(outcome.verdict, Verdict.FLAKY, key=lambda verdict: verdict.rank) if again.held else outcome.verdict,
        f"at the given size, {outcome.message}",
        f"{settings.command('check', pair)} --probe full",
        FULL.id,
        outcome.comparison.mismatches if outcome.comparison else (),
        replays=1,
        replays_failed=int(again.verdict is not None),
        log=outcome.stopped.log if outcome.stopped else "",
    )
