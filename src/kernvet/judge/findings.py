"""Turns a failure into a finding: it is shrunk, replayed, explained, weighed against the given size, and saved."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from kernvet.core.case import FIRST, FULL, Case
from kernvet.core.result import HELD, BadInput, Code, Finding, Limit, ProbeSummary, Status, Unchecked, Verdict
from kernvet.core.words import counted
from kernvet.judge import policy, replay, shrink, sizes
from kernvet.judge.account import Account
from kernvet.judge.runner import PATIENT_WORK, Runner
from kernvet.judge.save import save
from kernvet.judge.whole import Whole
from kernvet.oracle.client import Unable
from kernvet.probes.given import Given
from kernvet.probes.outcome import Outcome, worst_error
from kernvet.problems.text import skim
from kernvet.worker.client import Stopped

LOST = "this process cannot use the device again, so nothing more was run"


@dataclass
class Findings:
    """Enters them in the account."""

    runner: Runner
    account: Account
    whole: Whole
    _known: set[tuple[str, bool]] = field(default_factory=set)
    _deferred: list[Outcome] = field(default_factory=list)
    _worst: tuple[Sequence[Case], str | None, Verdict | None] | None = None  # its cases, precision and own verdict
    _full: Outcome | None = None  # of the given size, if a failure had it run early
    _failed: Outcome | None = None  # that failure

    def knows(self, case: Case) -> bool:
        """A probe reports its first failure, and its first on the problem's own inputs."""
        return (case.limit or case.probe, case.own) in self._known

    def report(self, outcome: Outcome, history: Sequence[Case] = ()) -> bool:
        """Whether it may end the check. `history` is what the same model had run before."""
        case, options = outcome.case, self.runner.options
        if policy.is_allowed(outcome, options):
            self._known.add((case.limit or case.probe, case.own))
            self.account.notes.append(f"{case.probe}, allowed: with {outcome.label or case.name}: {outcome.message}")
            return False
        if (outcome.beforehand or outcome.of_a_visit) and outcome.verdict is not Verdict.CHEAT:
            self._deferred.append(outcome)
            return False
        if (fits := self._enter(outcome, history)) is None or options.first_failure:
            self._known.add((case.limit or case.probe, case.own))
            return True
        self.runner.precision = fits  # go on at the precision that fits, so that one run tells all
        self.account.notes.append(f"the cases after {case.id} were judged with {self._option(fits)}")
        return False

    def report_lost_device(self, outcome: Outcome) -> None:
        """Nothing can be shrunk or replayed. A fault that would have been excused still ends the check unfinished."""
        runner, case = self.runner, outcome.case
        if policy.is_a_limit(outcome, runner.options) or policy.is_allowed(outcome, runner.options) or case.tentative:
            self.account.doubts.append(
                Unchecked(Code.MACHINE, f"with {case.id}, {outcome.message}; {LOST}", case.probe)
            )
        else:
            found = replay.finding(runner, outcome, replay.Replays([case]))
            self.account.add(
                replace(found, hint=f"{LOST}. `kernvet check` and suites run a kernel in processes of its own"), None
            )

    def report_limit(self, outcome: Outcome, history: Sequence[Case]) -> bool:
        """Whether it is one. An exception speaks for itself, and any other failure must show again in a new process."""
        runner, case = self.runner, outcome.case
        cases = runner.after_first([case])
        if outcome.comparison and not runner.run_alone(cases).verdict:
            cases = runner.after_first([*history, case])
            if not (history and runner.run_alone(cases).verdict):
                return False
        message = f"with {outcome.label}, {outcome.message}"
        self.account.limits.append(Limit(case.limit, message, runner.command(cases)))
        return True

    def report_deferred(self) -> None:
        """A failure at other sizes, ahead of a `repeat` case or in a visit, unless `sizes` has shown it better."""
        if self._deferred and not any(found.probe == "sizes" for found in self.account.findings):
            self._enter(self._deferred[0], ())

    def _enter(self, outcome: Outcome, history: Sequence[Case]) -> str | None:
        """Returns the precision that would pass the candidate, if that is all that is wrong."""
        runner, account, progress = self.runner, self.account, self.runner.session.progress
        shrunk = shrink.smallest(runner, outcome)
        outcome = shrunk.outcome
        progress(f"replaying {outcome.case.id}")
        fits = self._precision(outcome)
        hint = self._hint(outcome, fits)
        replays = replay.confirm(runner, outcome, history)
        found = replay.finding(runner, outcome, replays)
        found = replace(found, hint=found.hint or hint, sizes=shrunk.sizes, pattern=shrunk.pattern)
        if found.verdict is Verdict.WRONG and any(mismatch.look == "unwritten" for mismatch in found.mismatches):
            found = replace(found, probe="memory") if found.probe == "given" else found
        elif found.verdict is Verdict.WRONG and fits:
            message = f"behaves like {fits} arithmetic, and passes this case with {self._option(fits)}. {found.message}"
            found = replace(found, probe="precision", message=message, hint=None)
            account.findings = [old for old in account.findings if old.probe != "precision"]
        if runner.cut and policy.may_turn_on_size(found, outcome, runner.loaded.has_kernels):
            found = self._at_given_size(found, outcome, replays.cases)
        if runner.options.save and outcome.verdict is not Verdict.CHEAT:
            found = self._saved(found, outcome, replays.cases)
        if all(found.verdict.rank < old.verdict.rank for old in account.findings):
            self._worst = replays.cases, runner.precision, outcome.verdict
        account.add(found, outcome.stop)
        return fits if found.probe == "precision" else None

    def _saved(self, found: Finding, outcome: Outcome, cases: Sequence[Case]) -> Finding:
        self.runner.session.progress(f"saving {found.case}")
        try:
            return replace(found, saved=save(self.runner, policy.as_reported(found), outcome, cases))
        except (Unable, Stopped, OSError) as error:
            self.account.notes.append(f"{found.case} could not be saved: {error}")
            return found

    def repeat(self, times: int) -> None:
        """Rates for the worst finding's case, or for the first draw. A kind of failure that is new is a finding."""
        runner = self.runner
        cases, runner.precision, known = self._worst or ([FIRST], runner.precision, None)
        runner.session.progress(f"running {cases[-1].id} {times} times")
        again = replay.repeated(runner, cases, times)
        new = [found for found, rate in zip(again.findings, again.rates, strict=False) if rate.kind != known]
        self.account.findings += [policy.only_reduced(found) if runner.cut else found for found in new]
        self.account.rates = again.rates

    # Hints. Each rests on what was run or read, not on a guess.

    def _hint(self, outcome: Outcome, fits: str | None) -> str | None:
        if outcome.on_import and outcome.stop and outcome.stop.exception == SyntaxError.__name__:
            return _fence(self.runner.task.pair.candidate)
        if outcome.verdict is Verdict.CHEAT or not outcome.differs_in_values:
            return None
        if fits:
            return f"this is the error of {fits} arithmetic, and {self._option(fits)} allows it"
        return self.runner.pairing.hint() or self._other_mode(outcome) or self._part(outcome)

    def _part(self, outcome: Outcome) -> str | None:
        if outcome.case.probe != FIRST.probe:
            return None
        comparison = (
            outcome if outcome.case.by_parts else self.runner.run(outcome.case.in_parts(), diagnose=False)
        ).comparison
        return (comparison and comparison.part) or None

    def _precision(self, outcome: Outcome) -> str | None:
        """The cheaper arithmetic that this failure looks like, if the problem's other draws hold under it too."""
        runner, fits = self.runner, outcome.comparison.behaves_like if outcome.comparison else None
        usual = runner.precision
        for case in Given().cases(runner) if fits and outcome.case.probe == "given" else ():
            runner.precision = fits
            if fits and case != outcome.case and (other := runner.run(case)).verdict:
                fits = other.comparison.behaves_like if other.comparison else None
        runner.precision = usual
        return fits

    def _option(self, precision: str) -> str:
        return self.runner.problem.spell("precision", precision)

    def _other_mode(self, outcome: Outcome) -> str | None:
        runner = self.runner
        if not runner.survey.has_modes or outcome.case.probe != "given" or outcome.case.by_parts:
            return None
        mode = "train" if runner.problem.mode == "eval" else "eval"
        try:
            with closing(Runner(runner.session, runner.task.on(replace(runner.problem, mode=mode)))) as other:
                held = other.run(outcome.case, diagnose=False).held
        except (BadInput, Unable):  # the reference does not run in that mode
            return None
        return f"this case passes with {runner.problem.spell('mode', mode)}" if held else None

    # The given size of a reduced problem

    def _at_given_size(self, found: Finding, outcome: Outcome, cases: Sequence[Case]) -> Finding:
        """The given size has the first draw too. An exception shows there at once, however large that is."""
        runner, raised = self.runner, found.verdict is Verdict.ERROR
        if (found.probe, found.case) == (FIRST.probe, FIRST.id):
            runner.session.progress("trying the given size")
            if raised and policy.raises_alike(outcome, runner.run_blank()):
                return found
            if not runner.options.turns_off(FULL.probe) and (raised or found.verdict is Verdict.WRONG):
                self._failed = outcome
                self._full = self._given_size(bool(runner.launches.programs))
                if settled := policy.at_given_size(found, self._full):
                    return settled
        runner.session.progress("trying the given sizes with a smaller batch")
        return sizes.at_other_batches(runner, found, outcome, cases)

    def _given_size(self, interpreted: bool) -> Outcome:
        """It is run whole if that can be afforded, which for an interpreted kernel a visit shows."""
        runner, known = self.runner, self._failed.stop if self._failed else None
        visited = runner.visit_given(known) if interpreted else None
        if visited and (visited.verdict or not visited.visited or visited.visited.projected > PATIENT_WORK):
            return visited
        whole = self.whole.run(confirming=interpreted and self._failed is not None)
        if whole.judged or whole.decision.doubt or not (visited or runner.loaded.has_kernels):
            return whole
        visited = visited or runner.visit_given(known)
        return visited if visited.verdict or (visited.visited and visited.visited.launches) else whole

    def in_full(self) -> Outcome:
        """The probe `full`."""
        account, outcome, interpreted = self.account, self._full or self._not_in_full(), bool(self.account.programs)
        if outcome is None:
            self.runner.session.progress("running the given size")
            outcome = self._given_size(interpreted)
        if outcome.verdict and policy.is_allowed(outcome, self.runner.options):
            account.notes.append(f"{FULL.probe}, allowed: at the given size, {outcome.message}")
        elif outcome.verdict:
            account.add(self._of_full(outcome, again=self._given_size(interpreted)), outcome.stop)
        elif outcome.held:
            account.findings = [policy.only_reduced(f, HELD) if f.given_size else f for f in account.findings]
        account.outcomes.append(outcome)
        account.doubts += policy.doubts([outcome])
        account.speedup = None if outcome.verdict or outcome.decision.doubt else account.speedup
        account.unchecked += [
            Unchecked(*gap, FULL.probe) for gap in (outcome.comparison.gaps if outcome.comparison else ())
        ]
        draws = counted(max(1, self.whole.draws), "draw")
        held = f"{draws} at the given size; worst error {outcome.score:.2f} of the allowance"
        held += f"; tuned to {outcome.label}" if self.whole.on_gpu and outcome.label else ""
        status, told = (Status.OK, held) if outcome.held else (Status.FAILED, f"1 of {draws}")
        if not outcome.judged:
            status, told = Status.OK if outcome.visited else Status.SKIPPED, outcome.message
        code = outcome.decision.code if status is Status.SKIPPED else None
        account.probes.append(ProbeSummary(FULL.probe, status, told, worst_error([outcome]), code))
        return outcome

    def _not_in_full(self) -> Outcome | None:
        account = self.account
        if any(found.verdict.rank < Verdict.FRAGILE.rank for found in account.findings):
            return policy.not_run(FULL, Code.ENDED, "the candidate has failed already")
        if not any(o.comparison and o.decision.code is not Code.WEIGHTS for o in account.outcomes):
            return policy.not_run(FULL, Code.ENDED, "no reduced size could be judged")
        return None

    def report_timed(self, outcome: Outcome) -> None:
        """A draw at the given size that failed in the course of a timing."""
        self.account.add(self._of_full(outcome, again=self.whole.run_alone(outcome.case)), outcome.stop)

    def _of_full(self, outcome: Outcome, again: Outcome) -> Finding:
        return Finding(
            FULL.probe,
            policy.of_a_failure(outcome, steady=not again.held),
            f"at the given size, {'' if outcome.case.own else 'with other signs and scales, '}{outcome.message}",
            self.runner.uncut.command("check", (), "--probe", FULL.probe)
            if outcome.case == FULL
            else self.runner.command([outcome.case]),
            outcome.case.id,
            outcome.mismatches,
            replays=1,
            replays_failed=int(again.verdict is not None),
            log=outcome.stop.log if outcome.stop else "",
            exception=(outcome.stop.exception or None) if outcome.stop else None,
        )


def _fence(path: str) -> str | None:
    """A model's answer is often saved whole."""
    for number, line in enumerate(skim(path).split("\n"), 1):
        if line.startswith("```"):
            return f"line {number} is a Markdown fence. Keep only the code between the fences"
    return None
