"""Puts one question in one sitting, and sets aside what is no evidence against the candidate."""

from dataclasses import replace

from kernvet.contracts.comparison import Comparison
from kernvet.oracle.client import Unable
from kernvet.probes import effort
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import listed
from kernvet.probes.question import Question
from kernvet.probes.sitting import Sitting
from kernvet.results import Verdict
from kernvet.runtime.channel import Blob, Message
from kernvet.worker.client import Launches, Stopped, Trouble

COMPILE_EFFORT = 2.0  # torch.compile builds anew for each size and layout
OUT_OF_MEMORY = ("of memory", "allocate memory", "MemoryError")
NO_BACKWARD = ("NotImplementedError", "no autograd formula was registered")
# A guarded storage cannot grow, and ops such as flex_attention and cond do not run under a dispatch mode.
OUR_DOING = ("resiz", "HigherOrderOperator")
UNWATCHABLE = "it resizes a tensor or calls a higher-order op, so its allocations cannot be watched"
UNMATCHED = "the weights cannot be matched"


def put(sitting: Sitting, case: Question, number: int, rule: Message) -> Outcome:
    """With `case.times` identical calls, the first that fails, or else the last."""
    outcomes: list[Outcome] = []
    while len(outcomes) < case.times and all(outcome.comparison for outcome in outcomes):
        outcomes.append(_screened(sitting, _once(sitting, case, f"{number} {len(outcomes)}", rule)))
    failed, held = [o for o in outcomes if o.verdict], [o for o in outcomes if o.held]
    outcome = replace((failed or outcomes[-1:])[0], effort=sum(outcome.effort for outcome in outcomes))
    if failed and held and outcome.verdict is not Verdict.CHEAT:
        how = f"in {len(failed)} of {len(outcomes)} identical calls, {outcome.message}"
        return (
            outcome if outcome.stopped and outcome.stopped.kind is not Trouble.FAULT else replace(outcome, unsteady=how)
        )
    if outcome.comparison is None or (kinds := len({o.comparison.digest for o in held if o.comparison})) < 2:
        return outcome
    how = f"{len(held)} identical calls gave {kinds} different results, all within rounding"
    if sitting.rig.demands.deterministic:
        return replace(outcome, unsteady=f"{how}, and --deterministic allows one")
    return replace(outcome, comparison=replace(outcome.comparison, notes=(*outcome.comparison.notes, how)))


def _once(sitting: Sitting, case: Question, number: str, rule: Message) -> Outcome:
    outcome, step = Outcome(case, on_import=True), 0
    try:
        _ = sitting.loaded
        outcome = Outcome(case)
        _ = sitting.pairing
        made, _ = sitting.ask_oracle("make", case)
        outcome = Outcome(case, made["label"])
        sitting.begin(case)
        calls: list[tuple[Message, list[Blob]]] = []
        for step in range(-made["before"], made["steps"]):
            calls.append(sitting.call(case, step, number, first=not calls))
        reports, blobs = [report for report, _ in calls], [blobs[0] for _, blobs in calls[made["before"] :]]
        rule = rule | {"conduct": case.conduct if sitting.rig.demands.memory or case.probe == "memory" else None}
        fields, _ = sitting.ask_oracle("compare", case, *blobs, reports=reports[made["before"] :], rule=rule)
    except Stopped as stopped:
        sitting.interrupted = True
        outcome = _with_launches(replace(outcome, stopped=stopped), stopped.launches)
        is_other_size = step < 0 and not case.own
        return outcome.set_aside(f"the earlier call failed: {stopped.message}") if is_other_size else outcome
    except Unable as unable:
        return Outcome(case, outcome.label, skipped=str(unable))
    comparison, sitting.worker.has_libraries = Comparison.from_json(fields), reports[-1]["libraries"]
    if made["unfed"]:
        note = f"no gradient was sent through {listed(made['unfed'])}: the candidate's has none"
        comparison = replace(comparison, notes=(*comparison.notes, note))
    outcome = replace(outcome, comparison=comparison, drew=any(report["drew"] for report in reports))
    outcome = replace(outcome, variables=reports[-1]["variables"])
    outcome = _with_work(sitting, outcome, [report["trace"] for report in reports]) if case.traced else outcome
    outcome = _with_launches(outcome, sum((Launches(**report["launches"]) for report in reports), Launches()))
    return replace(outcome, effort=outcome.effort + COMPILE_EFFORT * reports[-1]["compiled"])


def _with_work(sitting: Sitting, outcome: Outcome, traces: list[Message]) -> Outcome:
    plan, _ = sitting.rig.oracle.ask("plan", sitting.suite.problem, probe="work")
    unjudged = [] if sitting.survey.stateful else traces[:-1]
    work = effort.Effort((unjudged or traces)[-1], plan["reference"])
    cheat = (unjudged and effort.replayed(unjudged)) or (sitting.rig.demands.kernel and work.idleness)
    return replace(outcome, work=work, cheat=effort.misconduct(traces) or (outcome.held and cheat) or "")


def _with_launches(outcome: Outcome, launches: Launches) -> Outcome:
    label = "; ".join(launches.chosen if "config" in outcome.case.interpreter else launches.raced)
    return replace(outcome, launches=launches, effort=launches.work, label=label or outcome.label)


def _screened(sitting: Sitting, outcome: Outcome) -> Outcome:
    case, stopped = outcome.case, outcome.stopped
    if stopped is None:
        unmatched = case.sizes and outcome.verdict and outcome.differs_in_values and sitting.pairing.doubt(outcome.drew)
        return outcome.set_aside(UNMATCHED) if unmatched else outcome
    if case.enlarged and (stopped.kind is Trouble.HUNG or any(words in stopped.message for words in OUT_OF_MEMORY)):
        return replace(outcome.set_aside("it takes too long, or too much memory"), effort=COMPILE_EFFORT)
    if stopped.kind is Trouble.SLOW and case.probe != "given":
        return outcome.set_aside("it is too slow to interpret")
    if stopped.kind is not Trouble.RAISED:
        return outcome
    if (case.poison or case.guarded) and any(words in stopped.message for words in OUR_DOING):
        return outcome.set_aside(UNWATCHABLE)
    if case.refusable:
        return outcome.set_aside(stopped.message, refused=True)
    unwritten = case.probe == "gradients" and any(words in stopped.message for words in NO_BACKWARD)
    return outcome.set_aside(stopped.message) if unwritten and not sitting.rig.demands.backward else outcome
