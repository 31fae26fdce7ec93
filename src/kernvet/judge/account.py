"""What has been found about one candidate, and the result that it adds up to."""

from dataclasses import dataclass, field

from kernvet.core.result import Finding, ProbeSummary, Rate, Result, Speedup, Verdict
from kernvet.probes.outcome import Outcome, worst_error
from kernvet.probes.sitting import Way
from kernvet.problems.pair import Pair


@dataclass
class Account:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    probes: list[ProbeSummary] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    reason: str = ""  # why it cannot pass
    unmet: str = ""  # what a flag demanded and no probe could show
    speedup: Speedup | None = None
    rates: list[Rate] = field(default_factory=list)
    way: Way = field(default_factory=Way)  # in which the candidate came by its weights
    full: Outcome | None = None  # of the given size, if a failure had it run early
    cut: dict[str, int] = field(default_factory=dict)  # the sizes that were reduced

    @property
    def programs(self) -> list[int]:
        return [size for outcome in self.outcomes for size in outcome.launches.programs]

    @property
    def unsupported(self) -> str:
        """The kernel's words, if it raised kv.Unsupported on the problem's own inputs, forward or backward."""
        own = (o.stopped for o in self.outcomes if o.case.own and o.case.probe in ("given", "gradients"))
        return next((stopped.message for stopped in own if stopped and stopped.exception == UNSUPPORTED), "")

    @property
    def allclose(self) -> bool | None:
        answers = {outcome.allclose for outcome in self.outcomes if outcome.case.probe == "given"}
        return False if False in answers else True if answers == {True} else None

    def result(self, pair: Pair) -> Result:
        findings = tuple(sorted(self.findings, key=lambda finding: finding.verdict.rank))
        verdict = findings[0].verdict if findings else Verdict.INCONCLUSIVE if self.reason else Verdict.PASS
        reason = self.reason if verdict is Verdict.INCONCLUSIVE else None
        if self.unsupported and not findings:
            verdict, reason = Verdict.SKIPPED, self.unsupported
        read = {name: line for outcome in reversed(self.outcomes) for name, line in outcome.variables.items()}
        return Result(
            id=pair.id,
            problem=pair.problem.path,
            candidate=pair.candidate,
            verdict=verdict,
            seed=pair.problem.seed,
            mode=pair.problem.mode,
            reason=reason,
            findings=findings,
            notes=tuple(dict.fromkeys(([reason] if reason else []) + self.notes)),
            probes=tuple(self.probes),
            interpreted=bool(self.programs),
            refusals=sum(outcome.refused for outcome in self.outcomes),
            rates=tuple(self.rates),
            speedup=self.speedup,
            work=next((outcome.work.work for outcome in self.outcomes if outcome.work), None),
            environment=dict(pair.environment),
            swept={name: pair.problem.overrides[name] for name in pair.swept},
            unvaried={name: line for name, line in read.items() if name not in pair.environment},
            error=worst_error(self.outcomes),
            config=pair.problem.config,
            suite=pair.problem.suite,
            workload=pair.problem.workload["uuid"] if pair.problem.workload else None,
            allclose=self.allclose,
            doubt=(self.reason or None) if findings else None,
        )
