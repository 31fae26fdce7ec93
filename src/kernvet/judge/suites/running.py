"""One suite from its plan to its summary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernvet.judge.session import Session
from kernvet.judge.suites.examiner import Examiner
from kernvet.judge.suites.explaining import explain
from kernvet.judge.suites.planning import Located, Planned
from kernvet.judge.suites.remembering import Memory
from kernvet.judge.suites.summary import Seen, Summary
from kernvet.results import Result


@dataclass(frozen=True)
class Extent:
    """How much of a space a run takes in."""

    seed: int
    cases: int | None  # None leaves it to each suite
    strength: int
    shrink: int  # further runs, for the causes of one suite's failures

    def plan(self, located: Located) -> list[Planned]:
        return located.plan(self.seed, self.cases, self.strength)

    def summary(self, examiner: Examiner, seen: Sequence[Seen]) -> Summary:
        found = explain(examiner, seen, self.seed, self.shrink)
        return Summary.of(examiner.located, seen, max(self.strength, 1), found)


def run_suite(
    session: Session, located: Located, plan: list[Planned], extent: Extent, told: Callable[[Result, int, int], None]
) -> Summary:
    """`told` gets each result as it comes, with how many there are by then, and will be."""
    memory, examiner, seen = Memory(located), Examiner(session, located, plan), list[Seen]()
    cases = memory.first(plan)
    for case in cases:
        result = examiner.judge(case)
        memory.note(case, result.verdict)
        seen.append(Seen.of(result))
        told(result, len(seen), len(cases))
        if session.settings.first_failure and result.verdict.failed:
            return replace(extent, shrink=0).summary(examiner, seen)
    return extent.summary(examiner, seen)


def with_causes(results: Sequence[Result], summary: Summary) -> list[Result]:
    causes = {member: found.cause for found in reversed(summary.explanations) for member in found.members}
    return [replace(result, cause=causes.get(result.id)) for result in results]
