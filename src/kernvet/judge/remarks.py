"""What a probe's outcomes come to, short of a finding: its line in the report, and its notes."""

from collections import defaultdict
from collections.abc import Sequence

from kernvet.contracts.comparison import Standing
from kernvet.core.result import ProbeSummary, Status
from kernvet.core.words import counted, listed
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Probe


def summary(probe: Probe, outcomes: Sequence[Outcome], allowed: bool) -> ProbeSummary:
    held, failed = [o for o in outcomes if o.held], [o for o in outcomes if o.verdict]
    refused = sum(outcome.refused for outcome in outcomes)
    refusals = f"; {refused} refused" if refused else ""
    if failed:
        count = f"{len(failed)} of {counted(len(held) + len(failed), probe.noun)}{refusals}"
        return ProbeSummary(probe.name, Status.FAILED, count + (", which --allow excuses" if allowed else ""))
    if not held:
        why = f"the candidate refused {counted(refused, probe.noun)}" if refused else outcomes[0].message
        return ProbeSummary(probe.name, Status.SKIPPED, why)
    return ProbeSummary(probe.name, Status.OK, probe.held(held) + refusals)


def on_held(outcomes: Sequence[Outcome]) -> list[str]:
    notes = [note for outcome in outcomes if outcome.comparison for note in outcome.comparison.notes]
    marginal = [o for o in outcomes if o.comparison and o.comparison.standing is Standing.MARGINAL]
    if marginal:
        worst = max(marginal, key=lambda outcome: outcome.score)
        notes.append(
            f"with {worst.label}, the error is {worst.score:.1f} times the allowance: "
            "no more than another valid algorithm may need"
        )
    return notes


def on_unjudged(probe: Probe, outcomes: Sequence[Outcome], left_out: Sequence[str]) -> list[str]:
    """One note for each reason."""
    reasons = defaultdict(list)
    for outcome in outcomes:
        if not (outcome.held or outcome.verdict or outcome.refused or probe.name == "given"):
            reasons[outcome.message].append(outcome.case.name)
    notes = [f"{probe.name}: not judged with {' or '.join(names)}: {why}" for why, names in reasons.items()]
    if refused := [outcome for outcome in outcomes if outcome.refused]:
        more = f", and {len(refused) - 1} more" if len(refused) > 1 else ""
        notes.append(f"{probe.name}: the candidate refused {refused[0].case.name}{more}: {refused[0].message}")
    return notes + ([f"{probe.name}: the budget left out {listed(left_out, between='; ')}"] if left_out else [])
