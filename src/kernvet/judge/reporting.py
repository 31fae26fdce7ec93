"""Enters a failure in the account: narrowed, replayed, and weighed against what the user allows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kernvet.core.result import BY_FIRST_FAILURE, HELD, Finding, Verdict
from kernvet.judge import evidence, hints, rerun, saving, sizes, whole
from kernvet.judge.account import Account
from kernvet.judge.narrowing import Narrowing
from kernvet.judge.settings import Settings
from kernvet.judge.shortening import Shortening
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST, Question
from kernvet.probes.trial import Trial
from kernvet.problems.pair import Pair
from kernvet.worker.client import Stopped

UNSHRUNK = (Verdict.HANG, Verdict.FLAKY)  # a run costs a whole timeout, or says nothing


@dataclass
class Reporting:
    trial: Trial
    pair: Pair  # at its given sizes
    fit: sizes.Fit
    settings: Settings
    account: Account
    progress: Callable[[str], None]
    _worst: tuple[list[Question], str | None, Verdict | None] | None = None  # its cases, precision and own verdict
    _known: set[tuple[str, bool]] = field(default_factory=set)

    def knows(self, case: Question) -> bool:
        """A probe reports its first failure, and its first on the problem's own inputs."""
        return (case.probe, case.own) in self._known

    def report(self, outcome: Outcome, history: list[Question]) -> str:
        """Returns why the check ends here, if it does."""
        trial, account, case = self.trial, self.account, outcome.case
        cheats = outcome.verdict is Verdict.CHEAT
        if case.probe in self.settings.allow and not cheats:
            self._known.add((case.probe, case.own))
            account.notes.append(f"{case.probe}, allowed: with {outcome.label or case.name}: {outcome.message}")
            return ""
        found, cases = self._finding(outcome, history)
        if all(found.verdict.rank < old.verdict.rank for old in account.findings):
            self._worst = cases, trial.precision, outcome.verdict
        fits = outcome.comparison.behaves_like if outcome.comparison and found.probe == "precision" else None
        account.findings = [*(old for old in account.findings if not (fits and old.probe == "precision")), found]
        if self.settings.first_failure:
            return BY_FIRST_FAILURE
        if found.verdict is Verdict.CHEAT:
            return "the candidate cheats"
        if fits:  # go on at the precision that fits, so that one run tells all
            trial.precision = fits
            account.notes.append(f"the cases after {case.id} were judged with --precision {fits}")
            return ""
        self._known.add((case.probe, case.own))
        return "the candidate failed on the problem's own inputs" if case.own else ""

    def repeat(self, times: int) -> None:
        """Rates for the worst finding's case, or for the first draw. A kind of failure that is new is a finding."""
        trial, account = self.trial, self.account
        cases, trial.precision, known = self._worst or (evidence.spelled(trial, [FIRST]), trial.precision, None)
        self.progress(f"running {cases[-1].id} {times} times")
        again = rerun.repeated(trial, self.settings, cases, times)
        new = [found for found, rate in zip(again.findings, again.rates, strict=False) if rate.kind != known]
        reduced = bool(self.fit.sizes)
        account.findings += [sizes.only_reduced(f) if reduced and f.verdict is not Verdict.FLAKY else f for f in new]
        account.rates = again.rates

    def _finding(self, outcome: Outcome, history: list[Question]) -> tuple[Finding, list[Question]]:
        trial, narrowed = self.trial, dict[str, Any]()
        if (
            outcome.case.sizes
            and outcome.verdict not in (Verdict.HANG, Verdict.CHEAT)
            and not self.settings.first_failure
        ):
            self.progress("finding the smallest failing size")
            outcome, narrowed = Narrowing(trial, outcome).run()
        if trial.survey.stepped and outcome.verdict not in UNSHRUNK and not self.settings.first_failure:
            self.progress("finding the shortest failing sequence")
            outcome, narrowed = Shortening(trial, outcome).run()
        self.progress(f"replaying {outcome.case.id}")
        hint = None if outcome.cheat else hints.hint(trial, outcome)
        replays = evidence.replay(trial, outcome, history)
        found = evidence.finding(trial, outcome, replays, self.settings)
        found = replace(found, hint=found.hint or hint, **narrowed)
        if found.verdict is Verdict.WRONG and any(mismatch.look == "unwritten" for mismatch in found.mismatches):
            found = replace(found, probe="memory") if found.probe == "given" else found
        elif found.verdict is Verdict.WRONG and outcome.comparison and (fits := outcome.comparison.behaves_like):
            message = f"behaves like {fits} arithmetic, and passes this case with --precision {fits}. {found.message}"
            found = replace(found, probe="precision", message=message, hint=None)
        if self.fit.sizes and outcome.case.own and self._may_turn_on_size(found, outcome):
            found = self._at_given_size(found, outcome, replays.cases)
        return (
            self._saved(found, outcome, replays.cases)
            if self.settings.save and outcome.verdict is not Verdict.CHEAT
            else found
        ), replays.cases

    def _may_turn_on_size(self, found: Finding, outcome: Outcome) -> bool:
        if found.verdict is Verdict.CHEAT:  # a kernel may be kept for large sizes
            return outcome.work is not None and outcome.cheat == outcome.work.idleness and self.trial.has_kernels
        return found.verdict is not Verdict.FLAKY and not outcome.on_import

    def _saved(self, found: Finding, outcome: Outcome, cases: list[Question]) -> Finding:
        self.progress(f"saving {found.case}")
        try:
            return replace(found, saved=saving.save(self.trial, found, outcome, cases, self.settings))
        except (Unable, Stopped, OSError) as error:
            self.account.notes.append(f"{found.case} could not be saved: {getattr(error, 'message', error)}")
            return found

    def _at_given_size(self, found: Finding, outcome: Outcome, cases: list[Question]) -> Finding:
        trial = self.trial
        if whole.settles(found) and not (trial.launches.programs or self.settings.unchosen("full")):
            self.progress("running the given size once")
            self.account.full = full = whole.attempt(trial.rig, self.pair, trial.way)
            if full.held or full.verdict is found.verdict:
                return sizes.only_reduced(found, HELD) if full.held else found
        self.progress("trying the given sizes with a smaller batch")
        return sizes.weighed(found, trial, self.pair, self.fit, outcome, cases)
