"""What makes two failures the same fault, and the shortest run that tells which fault a config has."""

import re
from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass

from kernvet.core.case import Case
from kernvet.core.result import BadInput, Finding, Mismatch, Verdict
from kernvet.judge import sizes
from kernvet.judge.account import Account
from kernvet.judge.rerun import question_of
from kernvet.judge.settings import Settings
from kernvet.probes import NAMES
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST
from kernvet.probes.rig import Rig
from kernvet.probes.trial import Trial
from kernvet.problems.steps import POSITION
from kernvet.space.blame import UNKNOWN
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import Planned

RAISED = re.compile(r"raised (\w+)")


@dataclass(frozen=True)
class Fault:
    verdict: str
    probe: str
    subject: str  # the first wrong output, or the type of the exception

    def __str__(self) -> str:
        return f"{self.verdict} ({self.subject or self.probe})"


def fault_of(finding: Finding) -> Fault:
    return Fault(finding.verdict.value, Case.parse(finding.case).probe, _subject(finding.mismatches, finding.message))


def _subject(mismatches: Sequence[Mismatch], message: str) -> str:
    if mismatches:
        return POSITION.sub("", mismatches[0].output)
    return raised[1] if (raised := RAISED.search(message)) else ""


def screen(examiner: Examiner, case: Planned, questions: Sequence[str]) -> Hashable:
    """A Fault, None for a pass, or UNKNOWN, from those `questions` that other configs failed. Nothing is replayed."""
    located, outcomes = examiner.located, list[Outcome]()
    pair, asked = located.pair(case), sorted(map(Case.parse, {FIRST.id, *questions}), key=_order)

    def work(rig: Rig, settings: Settings) -> Account:
        with closing(Trial(sizes.patient(rig), pair)) as trial:
            for question in (question_of(one, rig.demands) for one in asked if not settings.unchosen(one.probe)):
                outcomes.append(trial.attempt(question, diagnose=False))
                if outcomes[-1].verdict:
                    break
        return Account()

    try:
        if examiner.gate(case.config):
            return UNKNOWN
        examiner.session.judge(pair, work, located.settings(case.config, examiner.session.settings))
        declared = [known.verdict for known in examiner.declared(case.config)]
    except BadInput:  # the reference or a predicate breaks on a config that no draw gave
        return UNKNOWN
    if not outcomes or not (verdict := (last := outcomes[-1]).verdict):
        return None if outcomes and all(outcome.held for outcome in outcomes) else UNKNOWN
    verdict = verdict if last.case.own else Verdict.FRAGILE
    subject = _subject(last.comparison.mismatches if last.comparison else (), last.message)
    return UNKNOWN if verdict in declared else Fault(verdict.value, last.case.probe, subject)


def _order(case: Case) -> tuple[int, str]:
    return NAMES.index(case.probe), case.name
