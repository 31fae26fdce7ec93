"""Puts every probe to one candidate at one size."""

from collections.abc import Callable
from dataclasses import replace

from kernvet.judge import doubts, evidence, hints, sizes
from kernvet.judge.account import Account
from kernvet.judge.settings import Settings
from kernvet.oracle.client import Unable
from kernvet.probes import PROBES
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.rig import Rig
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case, Suite
from kernvet.results import Finding, ProbeSummary, Status, Verdict
from kernvet.timing import sides
from kernvet.worker.client import Stopped, Trouble

Progress = Callable[[str], None]


class OtherSizes(Exception):
    """The candidate is too slow to interpret at these sizes, or refuses them."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Examination:
    def __init__(self, rig: Rig, suite: Suite, fit: sizes.Fit, settings: Settings, progress: Progress) -> None:
        self.suite, self.fit, self.settings, self.progress = suite, fit, settings, progress
        self.trial = Trial(rig, replace(suite, problem=suite.problem.at(fit.sizes)), fit.load)
        self.account = Account()
        self._blocked = ""  # why no further probe can run

    def run(self) -> Account:
        account = self.account
        try:
            for probe in PROBES:
                account.probes.append(self._put(probe))
            given = [outcome for outcome in account.outcomes if outcome.case.probe == "given"]
            account.reason = account.reason or doubts.doubt(given, account.outcomes[len(given) :])
            account.notes += self.trial.notes + ([] if account.reason else doubts.weakness(given))
            account.probes.append(self._time())
        finally:
            self.trial.close()
        return account

    def _put(self, probe: Probe) -> ProbeSummary:
        try:
            if self._blocked:
                raise DoesNotApply(self._blocked)
            cases = probe.cases(self.trial)
        except DoesNotApply as reason:
            return ProbeSummary(probe.name, Status.SKIPPED, str(reason))
        outcomes = []
        for at, case in enumerate(cases):
            self.progress(f"{probe.name} {at + 1}/{len(cases)}")
            outcomes.append(self._attempt(probe, case))
            if self._blocked or outcomes[-1].verdict is Verdict.HANG:
                break
        self.account.outcomes += outcomes
        self.account.notes += [note for outcome in outcomes for note in doubts.remarks(outcome)]
        self.account.notes += probe.notes(self.trial, outcomes)
        return _summary(probe, outcomes)

    def _attempt(self, probe: Probe, case: Case) -> Outcome:
        reported = any(
            finding.case.startswith(probe.name) and finding.probe != "precision" for finding in self.account.findings
        )
        history = self.trial.history
        outcome = self._screened(probe, self.trial.attempt(case, diagnose=not reported))
        if outcome.verdict and not reported:
            self.progress(f"replaying {case.id}")
            self._report(probe, outcome, history)
        elif probe.own_inputs and not outcome.verdict and (outcome.comparison is None or self.trial.survey.random):
            self._blocked = "the problem's own inputs could not be judged"
        return outcome

    def _screened(self, probe: Probe, outcome: Outcome) -> Outcome:
        """Set aside what is no evidence against the candidate."""
        slow = outcome.stopped is not None and outcome.stopped.kind is Trouble.SLOW
        if probe.own_inputs and (slow or (self.fit.sizes and sizes.is_refusal(outcome))):
            raise OtherSizes(outcome)
        if outcome.case.name.startswith("integer-") and sizes.is_refusal(outcome):  # a table has a last position
            return Outcome(outcome.case, outcome.label, skipped=f"the candidate refused it: {outcome.message}")
        if outcome.verdict and outcome.differs_in_values and (doubt := self._doubt_of_weights(outcome)):
            self._blocked = "the weights cannot be matched" if probe.own_inputs else ""
            return replace(
                outcome, comparison=None, skipped=f"{doubt}. With the weights that it has, {outcome.message}"
            )
        return outcome

    def _doubt_of_weights(self, outcome: Outcome) -> str:
        if outcome.case.probe == "weights" and not self.trial.changes.sure:
            return "the candidate has several tensors that could be these parameters"
        proved = any(seen.held for seen in self.account.outcomes) or (outcome.comparison and outcome.comparison.fits)
        return "" if proved else self.trial.pairing.doubt(outcome.drew)

    def _report(self, probe: Probe, outcome: Outcome, history: list[Case]) -> None:
        trial = self.trial
        hint = hints.hint(trial, outcome)
        replays = evidence.replay(trial, outcome, history)
        found = evidence.finding(trial, outcome, replays, self.settings, probe.own_inputs)
        found = replace(found, hint=found.hint or hint)
        fits = outcome.comparison.behaves_like if outcome.comparison and found.verdict is Verdict.WRONG else None
        if fits:
            message = f"behaves like {fits} arithmetic, and passes this case with --precision {fits}. {found.message}"
            found = replace(found, probe="precision", message=message, hint=None)
        if self.fit.sizes and probe.own_inputs and found.verdict is not Verdict.FLAKY and not outcome.on_import:
            found = self._at_given_size(found, outcome, replays.cases)
        self.account.findings = [*(f for f in self.account.findings if not (fits and f.probe == "precision")), found]
        if fits:  # go on at the precision that fits, so that one run tells all
            trial.precision = fits
            self.account.notes.append(f"the cases after {outcome.case.id} were judged with --precision {fits}")
        elif probe.own_inputs:
            self._blocked = "the candidate failed on the problem's own inputs"

    def _at_given_size(self, found: Finding, outcome: Outcome, cases: list[Case]) -> Finding:
        self.progress("trying the given sizes with a smaller batch")
        if outcome.verdict is Verdict.ERROR or sizes.persists(self.trial, self.suite, self.fit, outcome, cases):
            return found
        return replace(found, verdict=Verdict.FRAGILE, message=f"at reduced size (given size not run): {found.message}")

    def _time(self) -> ProbeSummary:
        account = self.account
        if account.findings or account.reason:
            return ProbeSummary("timing", Status.SKIPPED, "the candidate did not pass")
        if account.programs or not self.settings.timing:
            why = "an interpreted kernel's speed means nothing" if account.programs else "--no-timing"
            return ProbeSummary("timing", Status.SKIPPED, why)
        self.progress("timing")
        try:
            account.speedup = sides.speedup(self.trial)
        except Unable as unable:
            return ProbeSummary("timing", Status.SKIPPED, str(unable))
        except Stopped as stopped:
            outcome = Outcome(sides.TIMED, stopped=stopped)
            if outcome.verdict is None:
                return ProbeSummary("timing", Status.SKIPPED, stopped.message)
            command, message = (
                self.settings.command("check", self.trial.suite),
                f"on a repeated call, {stopped.message}",
            )
            account.findings.append(
                Finding("timing", outcome.verdict, message, command, sides.TIMED.id, log=stopped.log)
            )
            return ProbeSummary("timing", Status.FAILED, "the candidate failed while it was timed")
        return ProbeSummary("timing", Status.OK, f"{account.speedup.pairs} pairs of calls, in random order")


def _summary(probe: Probe, outcomes: list[Outcome]) -> ProbeSummary:
    held, failed = [o for o in outcomes if o.held], [o for o in outcomes if o.verdict]
    if failed:
        return ProbeSummary(probe.name, Status.FAILED, f"{len(failed)} of {probe.counted(len(held) + len(failed))}")
    if not held:
        return ProbeSummary(probe.name, Status.SKIPPED, outcomes[0].message)
    worst = max(outcome.score for outcome in held)
    return ProbeSummary(probe.name, Status.OK, f"{probe.counted(len(held))}; worst error {worst:.2f} of the allowance")
