"""One suite from its plan to its summary."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from kernvet.core.result import Result
from kernvet.judge.session import Session
from kernvet.records.format import Fields
from kernvet.records.writer import Logbook
from kernvet.space.config import spell
from kernvet.suites.causes import explain
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import Located, Memory, Planned
from kernvet.suites.summary import Seen, Summary


@dataclass(frozen=True)
class Extent:
    """How much of a space a run takes in."""

    seed: int
    cases: int | None  # None leaves it to each suite
    strength: int
    shrink: int  # further runs, for the causes of one suite's failures
    fail_fast: bool = False

    def plan(self, located: Located) -> list[Planned]:
        return located.plan(self.seed, self.cases, self.strength)

    def summary(self, examiner: Examiner, seen: Sequence[Seen]) -> Summary:
        found = explain(examiner, seen, self.seed, self.shrink)
        return Summary.of(examiner.located, seen, max(self.strength, 1), found)


def run_suite(
    session: Session,
    located: Located,
    plan: list[Planned],
    extent: Extent,
    told: Callable[[Result, int, int], None],
    cases: Sequence[Planned] = (),
) -> Summary:
    """`told` gets each result as it comes, with how many there are by then, and will be.

    `cases` are what `in_order` gave, if the caller has asked it already.
    """
    memory, examiner, seen = Memory(located), Examiner(session, located, plan), list[Seen]()
    cases = cases or memory.first(plan)
    for case in cases:
        result = examiner.judge(case)
        memory.note(case, result.verdict)
        seen.append(Seen.of(result))
        told(result, len(seen), len(cases))
        if (session.options.first_failure or extent.fail_fast) and result.verdict.failed:
            return replace(extent, shrink=0).summary(examiner, seen)
    return extent.summary(examiner, seen)


def in_order(located: Located, plan: list[Planned]) -> list[Planned]:
    """The cases that a run takes: those that failed last time, of any seed, and then the rest of the plan."""
    return Memory(located).first(plan)


def planned(located: Located, case: Planned) -> Fields:
    """As a record's plan has it. What the suite itself excuses goes with it, for a diff to see."""
    suite = located.suite
    own = {name: value for name in ("precision", "allow", "require") if (value := getattr(suite, name))}
    named = {"id": located.id(case), "suite": suite.name, "path": located.path, "config": spell(case.config)}
    return named | ({"settings": own} if own else {})


def enter_causes(log: Logbook, summary: Summary) -> None:
    for found in summary.explanations:
        fault = found.fault
        log.cause(summary.name, fault.verdict, fault.subject or fault.probe, found.members, asdict(found.cause))


def with_causes(results: Sequence[Result], summary: Summary) -> list[Result]:
    causes = {member: found.cause for found in reversed(summary.explanations) for member in found.members}
    return [replace(result, cause=causes.get(result.id)) for result in results]
