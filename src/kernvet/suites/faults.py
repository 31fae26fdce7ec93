"""What makes two failures the same fault, and the shortest run that tells which fault a config has."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass

from kernvet.core.case import FIRST, Case
from kernvet.core.result import BadInput, Finding, Mismatch
from kernvet.judge import policy
from kernvet.judge.check import ready
from kernvet.judge.replay import case_of
from kernvet.judge.runner import Runner
from kernvet.oracle.client import Unable
from kernvet.probes import NAMES
from kernvet.probes.outcome import Outcome
from kernvet.problems.steps import POSITION
from kernvet.space.blame import UNKNOWN
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import Planned


@dataclass(frozen=True)
class Fault:
    verdict: str
    probe: str
    subject: str  # the first wrong output, or the type of the exception

    def __str__(self) -> str:
        return f"{self.verdict} ({self.subject or self.probe})"


def fault_of(finding: Finding) -> Fault:
    return Fault(finding.verdict.value, Case.parse(finding.case).probe, _subject(finding.mismatches, finding.exception))


def _subject(mismatches: Sequence[Mismatch], exception: str | None) -> str:
    return POSITION.sub("", mismatches[0].output) if mismatches else exception or ""


def screen(examiner: Examiner, planned: Planned, ids: Sequence[str]) -> Hashable:
    """A Fault, None for a pass, or UNKNOWN, from those cases that other configs failed. Nothing is replayed."""
    outcomes: list[Outcome] = []
    try:
        if examiner.gate(planned.config):
            return UNKNOWN
        task = ready(examiner.session, examiner.task(planned))
        cases = sorted((case_of(id, task.options) for id in {FIRST.id, *ids}), key=_order)
        with closing(Runner(examiner.session, task)) as runner:
            for case in cases:
                if not (task.options.turns_off(case.probe) or (outcomes and outcomes[-1].verdict)):
                    outcomes.append(runner.run(case, diagnose=False))
        declared = [known.verdict for known in examiner.declared(planned.config)]
    except (BadInput, Unable):  # the reference or a predicate breaks on a config that no draw gave
        return UNKNOWN
    if not (last := outcomes[-1]).verdict:
        return None if all(outcome.held for outcome in outcomes) else UNKNOWN
    verdict, subject = policy.of_a_failure(last), _subject(last.mismatches, last.stop.exception if last.stop else None)
    return UNKNOWN if verdict in declared else Fault(verdict.value, last.case.probe, subject)


def _order(case: Case) -> tuple[int, str]:
    return NAMES.index(case.probe), case.name
