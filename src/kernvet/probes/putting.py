"""Puts one question in one sitting, and sets aside what is no evidence against the candidate."""

from dataclasses import replace

from kernvet.contracts.comparison import Comparison
from kernvet.core.result import Verdict
from kernvet.core.stop import Cause, Launches, StopKind
from kernvet.core.words import listed
from kernvet.oracle.client import Redrawn, Unable
from kernvet.probes import effort
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.sitting import Called, Sitting
from kernvet.process.channel import Message
from kernvet.worker.client import Stopped

COMPILE_EFFORT = 2.0  # torch.compile builds anew for each size and layout
UNWATCHABLE = "it resizes a tensor or calls a higher-order op, so its allocations cannot be watched"
UNMATCHED = "the weights cannot be matched"


def put(sitting: Sitting, case: Question, number: int, rule: Message) -> Outcome:
    """With `case.times` identical calls, the first that fails, or else the last."""
    outcomes: list[Outcome] = []
    while len(outcomes) < case.times and all(outcome.comparison for outcome in outcomes):
        outcomes.append(_screened(sitting, _once(sitting, case, f"{number} {len(outcomes)}", rule)))
    failed, held = [o for o in outcomes if o.verdict], [o for o in outcomes if o.held]
    if len(outcomes) == 1:
        return outcomes[0]
    outcome = replace((failed or outcomes[-1:])[0], effort=sum(outcome.effort for outcome in outcomes))
    if failed and held and outcome.verdict is not Verdict.CHEAT:
        how = f"in {len(failed)} of {len(outcomes)} identical calls, {outcome.message}"
        return (
            outcome
            if outcome.stopped and outcome.stopped.kind is not StopKind.FAULT
            else replace(outcome, unsteady=how)
        )
    if outcome.comparison is None or (kinds := len({o.comparison.digest for o in held if o.comparison})) < 2:
        return outcome
    how = f"{len(held)} identical calls gave {kinds} different results, all within rounding"
    if sitting.rig.demands.deterministic:
        return replace(outcome, unsteady=f"{how}, and --deterministic allows one")
    return replace(outcome, comparison=replace(outcome.comparison, notes=(*outcome.comparison.notes, how)))


def _once(sitting: Sitting, case: Question, number: str, rule: Message, again: bool = False) -> Outcome:
    label, step = "", 0
    try:
        _ = sitting.pairing
        made, _ = sitting.ask_oracle("make", case)
        label = made["label"]
        sitting.begin(case)
        calls: list[Called] = []
        for step in range(-made["before"], made["steps"]):
            calls.append(sitting.call(case, step, number, first=not calls))
        comparison = sitting.compare(case, calls[made["before"] :], rule)
    except Stopped as stopped:
        outcome = _stopped(sitting, Outcome(case, label), stopped)
        is_other_size = step < 0 and not case.own
        return outcome.set_aside(f"the earlier call failed: {stopped.message}") if is_other_size else outcome
    except Unable as unable:
        if isinstance(unable, Redrawn) and not again:
            return _once(sitting, case, number, rule, again=True)
        return Outcome(case, label, skipped=str(unable))
    if made["unfed"]:
        note = f"no gradient was sent through {listed(made['unfed'])}: the candidate's has none"
        comparison = replace(comparison, notes=(*comparison.notes, note))
    return _judged(sitting, case, label, comparison, [call.report for call in calls])


def _stopped(sitting: Sitting, outcome: Outcome, stopped: Stopped) -> Outcome:
    sitting.interrupted, launches = True, stopped.launches
    on_import = "loaded" not in vars(sitting) and not stopped.past_import
    label = _label(outcome.case, launches) or outcome.label
    return replace(outcome, label=label, stopped=stopped, on_import=on_import, launches=launches, effort=launches.work)


def _judged(sitting: Sitting, case: Question, label: str, comparison: Comparison, reports: list[Message]) -> Outcome:
    last, seen = reports[-1], [Launches(**report["launches"]) for report in reports if report["launches"]]
    sitting.worker.has_libraries, launches = last["libraries"], sum(seen, Launches())
    outcome = Outcome(
        case,
        _label(case, launches) or label,
        comparison,
        drew=any(report["drew"] for report in reports),
        launches=launches,
        variables=last["variables"],
        effort=launches.work + COMPILE_EFFORT * last["compiled"],
    )
    return _with_work(sitting, outcome, [report["trace"] for report in reports]) if case.traced else outcome


def _with_work(sitting: Sitting, outcome: Outcome, traces: list[Message]) -> Outcome:
    plan, _ = sitting.rig.oracle.ask("plan", sitting.pair.problem, probe="work")
    unjudged = [] if sitting.survey.stateful else traces[:-1]
    work = effort.Effort((unjudged or traces)[-1], plan["reference"])
    cheat = (unjudged and effort.replayed(unjudged)) or (sitting.rig.demands.kernel and work.idleness)
    return replace(outcome, work=work, cheat=effort.misconduct(traces) or (outcome.held and cheat) or "")


def _label(case: Question, launches: Launches) -> str:
    return "; ".join(launches.chosen if "config" in case.interpreter else launches.raced)


def _screened(sitting: Sitting, outcome: Outcome) -> Outcome:
    case, stopped = outcome.case, outcome.stopped
    if stopped is None:
        unmatched = case.sizes and outcome.verdict and outcome.differs_in_values and sitting.pairing.doubt(outcome.drew)
        return outcome.set_aside(UNMATCHED) if unmatched else outcome
    if case.enlarged and (stopped.kind is StopKind.HUNG or Cause.MEMORY in stopped.causes):
        return replace(outcome.set_aside("it takes too long, or too much memory"), effort=COMPILE_EFFORT)
    if stopped.kind is StopKind.SLOW and case.probe != "given":
        return outcome.set_aside("it is too slow to interpret")
    if stopped.kind is not StopKind.RAISED:
        return outcome
    if (case.poison or case.guarded) and Cause.WATCHING in stopped.causes:
        return outcome.set_aside(UNWATCHABLE)
    if case.refusable:
        return outcome.set_aside(stopped.message, refused=True)
    unwritten = case.probe == "gradients" and Cause.NO_BACKWARD in stopped.causes
    return outcome.set_aside(stopped.message) if unwritten and not sitting.rig.demands.backward else outcome
