"""What the cases of one suite come to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.core.result import Cause, Code, Limit, Result, Status, Unchecked, Verdict
from kernvet.judge import policy
from kernvet.space.cover import Coverage, coverage
from kernvet.space.draws import read
from kernvet.suites.faults import Fault, fault_of
from kernvet.suites.plan import Located

UNJUDGED = (Verdict.SKIPPED, Verdict.INCONCLUSIVE)


@dataclass(frozen=True)
class Seen:
    """As much of a result as a summary needs. Under xdist it crosses processes, as JSON."""

    id: str
    config: Mapping[str, Any]
    seed: int
    verdict: Verdict
    reason: str | None
    now_passes: Sequence[str]  # the reasons of the known failures that it was expected to have
    probes: Sequence[str]  # that ran
    interpreted: bool
    fault: Fault | None
    question: str | None  # that showed the fault
    unvaried: Mapping[str, str]
    unchecked: Sequence[Unchecked]
    skipped: Mapping[str, Code | None]  # the other probes, each with why
    kernel_ran: bool | None
    limits: Sequence[Limit]

    @classmethod
    def of(cls, result: Result) -> "Seen":
        probes = [probe.probe for probe in result.probes if probe.status is not Status.SKIPPED]
        worst = result.findings[0] if result.verdict.failed else None
        fault, question = (fault_of(worst), worst.case) if worst else (None, None)
        told = result.id, result.config, result.seed, result.verdict, result.reason
        skipped = {probe.probe: probe.code for probe in result.probes if probe.probe not in probes}
        reach = result.unvaried, result.unchecked, skipped, result.kernel_ran, result.limits
        return cls(*told, result.now_passes, probes, result.interpreted, fault, question, *reach)


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    fault: Fault
    members: tuple[str, ...]  # the ids of the cases that it explains
    smallest: Result
    cut_short: bool


@dataclass(frozen=True)
class Summary:
    name: str
    path: str
    seen: Sequence[Seen]
    coverage: Coverage  # of the cases that were judged
    explanations: Sequence[Explanation] = ()

    @classmethod
    def of(cls, located: Located, seen: Sequence[Seen], strength: int, found: Sequence[Explanation]) -> "Summary":
        space = located.suite.space
        with located.users_code("the space"):
            judged = [read(space, case.config) for case in seen if case.verdict not in UNJUDGED]
            return cls(located.suite.name, located.path, seen, coverage(space, judged, strength), found)

    @property
    def verdict(self) -> Verdict:
        return policy.of_a_suite(case.verdict for case in self.seen)
