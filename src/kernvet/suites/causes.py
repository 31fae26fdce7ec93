"""Groups a suite's failures into causes, by further runs."""

from collections.abc import Hashable, Iterator, Sequence

from kernvet.core.case import ONLY
from kernvet.core.result import Cause, Verdict
from kernvet.space import blame
from kernvet.space.config import Config
from kernvet.space.draws import read
from kernvet.suites.examiner import Examiner
from kernvet.suites.faults import Fault, screen
from kernvet.suites.plan import Planned
from kernvet.suites.summary import Explanation, Seen

RUNS = 200  # a cause takes about sixty, to shrink it and to test its condition
MOST_HANGS = 2  # each costs a whole timeout, so after these no further config is run
UNSHRINKABLE = (Verdict.FLAKY, Verdict.HANG)  # one run says nothing of the first, and costs too much for the second


def explain(examiner: Examiner, seen: Sequence[Seen], seed: int, budget: int) -> list[Explanation]:
    if not budget or not any(isinstance(_evidence(case), Fault) for case in seen):
        return []
    located = examiner.located
    cases = [(read(located.suite.space, case.config), case) for case in seen]
    faults = {config: _evidence(case) for config, case in sorted(cases, key=lambda pair: -pair[1].verdict.rank)}
    asked = (case.question for case in seen if case.verdict not in UNSHRINKABLE)
    questions = [question.partition(ONLY)[0] for question in asked if question]  # another config has other steps
    with located.users_code("the space"):
        causes = blame.causes(located.suite.space, faults, _Runs(examiner, seed, questions), budget=budget)
    return [found for cause in causes for found in _confirmed(examiner, cause, cases, seed)]


def _evidence(case: Seen) -> Hashable:
    if case.verdict is Verdict.PASS:
        return None
    return blame.UNKNOWN if case.fault is None or case.verdict in UNSHRINKABLE else case.fault


class _Runs:
    def __init__(self, examiner: Examiner, seed: int, questions: Sequence[str]) -> None:
        self.examiner, self.seed, self.questions = examiner, seed, questions
        self.count = self.hangs = 0

    def __call__(self, config: Config) -> Hashable:
        if self.hangs >= MOST_HANGS:
            return blame.UNKNOWN
        self.count += 1
        self.examiner.session.progress(f"shrinking, run {self.count}")
        fault = screen(self.examiner, Planned.of(config, self.seed), self.questions)
        if isinstance(fault, Fault) and fault.verdict in UNSHRINKABLE:
            self.hangs += fault.verdict == Verdict.HANG
            return blame.UNKNOWN
        return fault


def _confirmed(
    examiner: Examiner, found: blame.Cause, cases: Sequence[tuple[Config, Seen]], seed: int
) -> Iterator[Explanation]:
    """The further runs were not replayed, so a config is shown only once it has failed in full, and in the same way."""
    assert isinstance(found.fault, Fault)
    members = [(config, case) for config, case in cases if config in found.members and case.fault == found.fault]
    for config, at in [(found.smallest, seed), *((config, case.seed) for config, case in members[:1])]:
        result = examiner.examine(Planned.of(config, at))
        if Seen.of(result).fault == found.fault:
            told = found.condition, found.failed, found.tested, result.config, found.irrelevant
            cause = Cause(*told, result.findings[0].replay, found.masked)
            yield Explanation(cause, found.fault, tuple(case.id for _, case in members), result, found.cut_short)
            return
