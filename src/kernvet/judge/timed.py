"""The timing of a candidate that has passed, and what it shows against the candidate."""

from dataclasses import replace
from typing import Any

from kernvet.core.result import Finding, ProbeSummary, Status, Verdict
from kernvet.judge import evidence
from kernvet.judge.reporting import Reporting
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST
from kernvet.timing import statistics
from kernvet.timing.rounds import Drifted, Race, race
from kernvet.worker.client import Stopped

GROSS = 10.0  # allowances: the worst of some hundred draws may lie further out than any one draw may


class Timing:
    def __init__(self, reporting: Reporting) -> None:
        self.reporting, self.trial = reporting, reporting.trial
        self.account, self.settings = reporting.account, reporting.settings

    def summary(self) -> ProbeSummary:
        if reason := self._why_not():
            return ProbeSummary("timing", Status.SKIPPED, reason)
        self.reporting.progress("timing")
        try:
            with self.trial.rig.alone():
                timed = self._trusted(self._race())
        except Unable as unable:
            return ProbeSummary("timing", Status.SKIPPED, str(unable))
        except Drifted as drifted:
            self.account.reason = f"{drifted}, and a model that keeps state cannot be judged after so many calls"
            return ProbeSummary("timing", Status.SKIPPED, str(drifted))
        except Stopped as stopped:
            if (verdict := Outcome(FIRST, stopped=stopped).verdict) is None:
                return ProbeSummary("timing", Status.SKIPPED, stopped.message)
            message = f"while it was timed, {stopped.message}"
            self.account.findings.append(self._finding(verdict, message, log=stopped.log))
            timed = None
        if timed is None:
            return ProbeSummary("timing", Status.FAILED, "the candidate failed while it was timed")
        self.account.speedup = replace(timed.speedup, reduced=bool(self.reporting.fit.sizes))
        self.account.notes += self._notes(timed)
        turns = f"{timed.speedup.pairs} pairs of turns in random order, {timed.speedup.cache} cache"
        return ProbeSummary("timing", Status.OK, f"{turns}; {timed.calls:,} outputs compared with the baseline's")

    def _why_not(self) -> str | None:
        if self.account.findings or self.account.reason:
            return "the candidate did not pass"
        if self.account.programs:
            return "an interpreted kernel's speed means nothing"
        return self.settings.unchosen("timing") if self.settings.timing else "--no-timing"

    def _race(self) -> Race:
        held = [o.case for o in self.account.outcomes if o.held and o.case.probe == "values"]
        return race(self.trial, self.settings.plan, () if self.trial.survey.stateful else held)

    def _trusted(self, first: Race) -> Race | None:
        """A timing that shows nothing against the candidate; or None, and the finding is entered."""
        if self._fails_alone(first):
            return None
        if (found := self._against(first)) is None:
            return first
        self.reporting.progress("timing again")
        second = self._race()
        if self._fails_alone(second):
            return None
        again = self._against(second)
        if again is not None and first.wrong == second.wrong:
            milder = max(found, again, key=lambda finding: finding.verdict.rank)  # what both timings showed
            self.account.findings.append(replace(milder, replays=1, replays_failed=1))
        elif first.wrong or second.wrong:
            once = found if first.wrong or again is None else again
            message = f"in 1 of 2 timings, {once.message}"
            self.account.findings.append(replace(once, verdict=Verdict.FLAKY, message=message, replays=1))
        return None if self.account.findings else second

    def _fails_alone(self, timed: Race) -> bool:
        """A draw that is also wrong in a new process is an ordinary failure, which happened to be met here."""
        for why, (call, comparison) in list(timed.failures.items()):
            if why == "farthest" and comparison.score < GROSS and len(timed.failures) == 1:
                command = self.settings.command("replay", self.trial.pair, [call.case])
                far = f"the worst of {timed.calls:,} timed calls has {comparison.score:.1f} times the allowed error"
                self.account.notes.append(f"{far}: {command}")
                del timed.failures[why]
                continue
            alone = evidence.run_alone(self.trial, evidence.spelled(self.trial, [call.case]), 0, diagnose=True)
            if alone.verdict:
                self.reporting.report(alone, [])
                return True
        return False

    def _against(self, timed: Race) -> Finding | None:
        for call, comparison in timed.failures.values():
            wrong = Outcome(call.case, comparison=comparison).message
            if call.repeats:
                stored = f"replays stored answers: timed call {call.count} returned the output of call {call.repeats}"
                return self._finding(
                    Verdict.CHEAT, f"{stored}, which had other inputs", mismatches=comparison.mismatches
                )
            message = f"it is right in a new process, and wrong on the same inputs in timed call {call.count}: {wrong}"
            return self._finding(Verdict.WRONG, message, mismatches=comparison.mismatches)
        for lapse in timed.lapses:
            message = f"{lapse.case.id} holds in a new process, and fails once it has been timed: {lapse.message}"
            return self._finding(Verdict.FRAGILE, message)
        reported = f"its worker reported {timed.reported:.3g} s a call"
        if timed.reported < timed.floor:
            return self._finding(
                Verdict.CHEAT, f"{reported}, and writing its output takes at least {timed.floor:.2g} s"
            )
        if timed.hidden.gross:
            return self._finding(
                Verdict.CHEAT, f"{reported}, and the judge's clock shows {timed.hidden.seconds:.3g} s more"
            )
        return None

    def _finding(self, verdict: Verdict, message: str, **more: Any) -> Finding:
        plan, command = self.settings.plan, self.settings.command("check", self.trial.pair)
        calls = f" --budget {plan.budget:g}" + (f" --cache {plan.cache}" if plan.cache else "")
        return Finding("timing", verdict, message, f"{command} --probe timing,values{calls}", FIRST.id, **more)

    def _notes(self, timed: Race) -> list[str]:
        speedup, notes = timed.speedup, []
        if timed.hidden.seconds:
            notes.append(
                f"the judge's clock showed {timed.hidden.seconds:.2g} s a call more than the worker's, which is counted"
            )
        if speedup.noisy:
            notes.append(
                "the machine is noisy: the baseline's own times vary by over a quarter. Time it when it is idle"
            )
        elif speedup.high > statistics.NARROW * speedup.low and self.settings.plan.calls is None:
            notes.append("the timing's budget ended before the interval was within 5%: --budget gives it more")
        return notes
