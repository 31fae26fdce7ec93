"""Puts every probe to one candidate."""

from collections.abc import Callable
from dataclasses import replace

from kernvet.core.result import ProbeSummary, Status, Verdict
from kernvet.core.stop import StopKind
from kernvet.judge import doubts, remarks, sizes
from kernvet.judge.account import Account
from kernvet.judge.reporting import Reporting
from kernvet.judge.settings import Settings
from kernvet.judge.timed import Timing
from kernvet.oracle.client import Unable
from kernvet.probes import PROBES
from kernvet.probes.outcome import Outcome, worst_error
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.question import Question
from kernvet.probes.rig import Rig
from kernvet.probes.trial import Trial
from kernvet.problems.pair import Pair

Progress = Callable[[str], None]


class OtherSizes(Exception):
    """The candidate is too slow to interpret at these sizes, or refuses them."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Examination:
    def __init__(self, rig: Rig, pair: Pair, fit: sizes.Fit, settings: Settings, progress: Progress) -> None:
        self.fit, self.settings, self.progress = fit, settings, progress
        self.trial = Trial(rig, replace(pair, problem=pair.problem.at(fit.sizes)), fit.load)
        self.account = Account()
        self.reporting = Reporting(self.trial, pair, fit, settings, self.account, progress)
        self._blocked = ""  # why no further probe can run

    def run(self) -> Account:
        account = self.account
        try:
            for probe in PROBES:
                before = len(account.outcomes)
                account.probes.append(summary := self._put(probe))
                account.unmet = (
                    account.unmet or probe.unmet(self.trial, account.outcomes[before:], summary.summary) or ""
                )
            given = [outcome for outcome in account.outcomes if outcome.case.probe == "given"]
            others = [outcome for outcome in account.outcomes if outcome.case.probe in ("values", "weights")]
            account.reason = doubts.doubt(given, others) or account.unmet
            account.notes += self.trial.notes + self.trial.oddities + ([] if account.reason else doubts.weakness(given))
            account.way = self.trial.way
            if self.settings.repeat and any(outcome.held or outcome.verdict for outcome in account.outcomes):
                self.reporting.repeat(self.settings.repeat)
            account.probes.append(Timing(self.reporting).summary())
        finally:
            self.trial.close()
        return account

    def _put(self, probe: Probe) -> ProbeSummary:
        try:
            if reason := self.settings.unchosen(probe.name) or self._blocked:
                raise DoesNotApply(reason)
            questions = probe.questions(self.trial)
        except (DoesNotApply, Unable) as reason:
            return ProbeSummary(probe.name, Status.SKIPPED, str(reason))
        outcomes, spent, ended = list[Outcome](), 0.0, False
        for at, case in enumerate(questions[: probe.affordable(self.trial, len(questions))]):
            if probe.least and at >= probe.least and spent > probe.effort:
                break
            self.progress(f"{probe.name} {at + 1}/{len(questions)}")
            outcomes.append(outcome := self._attempt(case))
            spent += outcome.effort
            if ended := self._ends(probe, outcome):
                break
        left_out = [case.name for case in questions[len(outcomes) :]] + probe.left_out(self.trial)
        self.account.outcomes += outcomes
        self.account.notes += remarks.on_held(outcomes) + probe.notes(self.trial, outcomes)
        self.account.notes += remarks.on_unjudged(probe, outcomes, [] if ended else left_out)
        summary = remarks.summary(probe, outcomes, probe.name in self.settings.allow)
        return replace(summary, error=worst_error(outcomes))

    def _ends(self, probe: Probe, outcome: Outcome) -> bool:
        groundless = probe.rests_on_first and outcome.case.own and not (outcome.held or outcome.verdict)
        return bool(self._blocked) or outcome.verdict is Verdict.HANG or groundless

    def _attempt(self, case: Question) -> Outcome:
        known, history = self.reporting.knows(case), self.trial.history(case)
        outcome = self._screened(self.trial.attempt(case, diagnose=not known))
        if outcome.verdict is Verdict.CHEAT or (outcome.verdict and not known):
            self._blocked = self.reporting.report(outcome, history)
        elif case.probe == "given" and not outcome.verdict and (not outcome.comparison or self.trial.survey.random):
            self._blocked = self._blocked or "the problem's own inputs could not be judged"
        return outcome

    def _screened(self, outcome: Outcome) -> Outcome:
        """Set aside what is no evidence against the candidate."""
        given, slow = outcome.case.probe == "given", outcome.stopped and outcome.stopped.kind is StopKind.SLOW
        if given and (slow or (self.fit.sizes and sizes.is_refusal(outcome))):
            raise OtherSizes(outcome)
        if (
            outcome.verdict
            and outcome.differs_in_values
            and not outcome.cheat
            and (doubt := self._doubt_of_weights(outcome))
        ):
            self._blocked = "the weights cannot be matched" if given else ""
            return outcome.set_aside(f"{doubt}. With the weights that it has, {outcome.message}")
        return outcome

    def _doubt_of_weights(self, outcome: Outcome) -> str:
        if outcome.case.reweighted and not self.trial.changes.sure:
            return "the candidate has several tensors that could be these parameters"
        proved = any(seen.held for seen in self.account.outcomes) or (outcome.comparison and outcome.comparison.fits)
        return "" if proved else self.trial.pairing.doubt(outcome.drew)
