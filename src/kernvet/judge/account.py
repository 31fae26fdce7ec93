"""What has been found about one candidate, and the result that it adds up to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernvet.contracts.comparison import Standing
from kernvet.core.case import RANDOM, Case
from kernvet.core.result import Code, Finding, Limit, ProbeSummary, Rate, Read, Result, Speedup, Status, Unchecked
from kernvet.core.stop import Stop
from kernvet.core.words import listed
from kernvet.judge import policy
from kernvet.probes.outcome import Outcome, worst_error
from kernvet.problems.pair import Pair

NOTHING_LOST = (Code.INAPPLICABLE, Code.UNASKED)  # a probe that is skipped for these leaves nothing unchecked
WHOLESALE = (Code.SKIP, Code.PROBE, Code.FIRST_FAILURE, Code.ENDED)  # these skip many probes at one stroke


@dataclass
class Account:
    findings: list[Finding] = field(default_factory=list)
    doubts: list[Unchecked] = field(default_factory=list)  # each is a reason why it cannot pass
    unchecked: list[Unchecked] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    probes: list[ProbeSummary] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    speedup: Speedup | None = None
    rates: list[Rate] = field(default_factory=list)
    cut: Mapping[str, int] = field(default_factory=dict)  # the sizes that were reduced
    killed: Finding | None = None  # one that may be the work of a machine that ran out of memory
    stops: list[tuple[Finding, Stop]] = field(default_factory=list)  # behind those findings that have one
    reads: set[Read] = field(default_factory=set)
    random: bool = False  # the reference is
    suspect: bool = False  # the candidate may have kept itself from being judged, in a way that no outcome shows

    @property
    def programs(self) -> list[int]:
        return [size for outcome in self.outcomes for size in outcome.launches.programs]

    def add(self, found: Finding, stop: Stop | None) -> None:
        self.findings.append(found)
        self.stops += [(found, stop)] if stop else []
        self.killed = self.killed or (found if policy.is_a_kill(stop, found) else None)

    def skip(self, probe: str, code: Code, why: str) -> None:
        """A probe that put no case."""
        self.probes.append(ProbeSummary(probe, Status.SKIPPED, why, code=code))
        if code not in (*NOTHING_LOST, *WHOLESALE):
            self.unchecked.append(Unchecked(code, f"{probe}: {why}", probe))
        if policy.bars_a_pass(probe, code):
            self.doubts.append(Unchecked(code, f"the probe `{probe}` cannot be put: {why}", probe))
            self.suspect = True

    def enter(self, probe: str, outcomes: Sequence[Outcome], left_out: Sequence[str] = (), ended: bool = False) -> None:
        """A probe's outcomes, with what they leave unchecked, one entry for each reason."""
        self.outcomes += outcomes
        self.notes += _remarks([outcome for outcome in outcomes if outcome.judged])
        reasons: dict[tuple[Code, str], list[str]] = defaultdict(list)
        for outcome in outcomes:
            if outcome.decision.code and not outcome.refused:
                reasons[outcome.decision.code, outcome.message].append(_spelled(outcome.case))
        told = [(code, f"not judged with {' or '.join(names)}: {why}") for (code, why), names in reasons.items()]
        if refused := [outcome for outcome in outcomes if outcome.refused]:
            more = f", and {len(refused) - 1} more" if len(refused) > 1 else ""
            told.append(
                (Code.REFUSED, f"the candidate refused {_spelled(refused[0].case)}{more}: {refused[0].message}")
            )
        if left_out:
            code, cause = (Code.ENDED, "an earlier case") if ended else (Code.BUDGET, "the budget")
            told.append((code, f"{cause} left out {listed(left_out, between='; ')}"))
        self.unchecked += [Unchecked(code, f"{probe}: {message}", probe) for code, message in told]

    def result(self, pair: Pair) -> Result:
        findings = tuple(map(policy.as_reported, sorted(self.findings, key=lambda finding: finding.verdict.rank)))
        verdict, reason = policy.conclude(findings, self.doubts, self.outcomes)
        read = {name: line for outcome in reversed(self.outcomes) for name, line in outcome.variables.items()}
        work = next((outcome.work for outcome in self.outcomes if outcome.work), None)
        return Result(
            id=pair.id,
            problem=pair.problem.path,
            candidate=pair.candidate,
            verdict=verdict,
            seed=pair.problem.seed,
            mode=pair.problem.mode,
            reason=reason.message if reason else None,
            code=reason.code if reason else None,
            doubt=self.doubts[0].message if findings and self.doubts else None,
            findings=findings,
            limits=tuple(self.limits),
            unchecked=tuple(dict.fromkeys([*self.unchecked, *self._skipped_wholesale()])),
            notes=tuple(dict.fromkeys(([reason.message] if reason else []) + self.notes)),
            probes=tuple(self.probes),
            visited=any(o.visited and o.case.probe == "full" for o in self.outcomes),
            interpreted=bool(self.programs),
            kernel_ran=True if self.programs else work.kernel_ran if work else None,
            refusals=sum(outcome.refused for outcome in self.outcomes),
            rates=tuple(self.rates),
            speedup=self.speedup,
            work=work.work if work else None,
            environment=dict(pair.environment),
            swept={name: pair.problem.overrides[name] for name in pair.swept},
            unvaried={name: line for name, line in read.items() if name not in pair.environment},
            error=worst_error(self.outcomes),
            config=pair.problem.config,
            suite=pair.problem.suite,
            workload=pair.problem.workload["uuid"] if pair.problem.workload else None,
            bias=next((o.sampled.bias for o in self.outcomes if o.held and o.sampled and o.case == RANDOM), None),
            allclose=policy.allclose(self.outcomes),
            reward=policy.reward(verdict, self.speedup, self.suspect or policy.had_a_part(self.outcomes, self.random)),
        )

    def _skipped_wholesale(self) -> list[Unchecked]:
        skipped: dict[tuple[Code, str], list[str]] = defaultdict(list)
        for probe in self.probes:
            if probe.code and probe.code in WHOLESALE:
                skipped[probe.code, probe.summary].append(probe.probe)
        return [Unchecked(code, f"{', '.join(names)}: not run ({why})") for (code, why), names in skipped.items()]


def unjudged(pair: Pair, code: Code, reason: str, *, blameless: bool = True) -> Result:
    """For a task of which no case could be put."""
    return Account(doubts=[Unchecked(code, reason)], suspect=not blameless).result(pair)


def skipped(pair: Pair, reason: str) -> Result:
    """For a case that a suite's gate, or a test runner, leaves out."""
    return policy.skipped(Account().result(pair), reason)


def _spelled(case: Case) -> str:
    return f"draw {case.name}" if case.name.isdecimal() else case.name


def _remarks(outcomes: Sequence[Outcome]) -> list[str]:
    notes = [note for outcome in outcomes if outcome.comparison for note in outcome.comparison.notes]
    if marginal := [o for o in outcomes if o.comparison and o.comparison.standing is Standing.MARGINAL]:
        worst = max(marginal, key=lambda outcome: outcome.score)
        told = f"with {worst.label}, the error is {worst.score:.1f} times the allowance"
        notes.append(f"{told}: no more than another valid algorithm may need")
    return notes
