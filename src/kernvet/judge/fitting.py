"""Examines a candidate at the largest sizes that this machine can afford and that the candidate takes."""

from dataclasses import replace

from kernvet.core.result import BadInput, Finding, ProbeSummary, Status, Verdict
from kernvet.core.stop import StopKind
from kernvet.judge import sizes
from kernvet.judge.account import Account
from kernvet.judge.examination import Examination, OtherSizes, Progress
from kernvet.judge.opening import TOO_LARGE
from kernvet.judge.settings import Settings
from kernvet.judge.sizes import Fit
from kernvet.judge.whole import at_given_size
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST
from kernvet.probes.rig import Rig
from kernvet.problems.pair import Pair

FEW_PROGRAMS = 2  # with no more, no tile has a neighbour on both sides
TARGET_WORK = 0.7  # an interpreted call that must be cut anyway is cut to this, in about seconds
STUCK_SHARE = 1 / 256  # a loop that has not ended says nothing of its length, so cut deep


class Fitting:
    def __init__(self, rig: Rig, pair: Pair, settings: Settings, progress: Progress) -> None:
        self.rig, self.pair, self.settings, self.progress = rig, pair, settings, progress
        self.fit = self.first = Fit(**rig.oracle.ask("fit", pair.problem)[0])
        self._setbacks: list[tuple[Fit, Outcome]] = []
        self._refusals: list[str] = []

    def examine(self) -> Account:
        account = self._examine()
        account.cut = dict(self.fit.sizes)
        programs = [size for outcome in account.outcomes if outcome.case.own for size in outcome.launches.programs]
        if account.cut and programs and max(programs) <= FEW_PROGRAMS:
            account.notes.append(f"no launch had over {FEW_PROGRAMS} programs here, which says little about tiling")
        if account.cut:
            self.progress("running the given size once")
            at_given_size(self.rig, self.pair, self.settings, account)
        return account

    def _examine(self) -> Account:
        if not self.fit.affordable:
            return _unable(TOO_LARGE)
        while True:
            if refusal := self._reference_refusal():
                reason = f"the given sizes are too large here, and the reference does not run at {_spell(self.fit)}"
                self.fit = Fit({})
                return _unable(f"{reason}: {refusal}")
            try:
                account = Examination(self.rig, self.pair, self.fit, self.settings, self.progress).run()
            except OtherSizes as other:
                self._setbacks.append((self.fit, other.outcome))
                if not self._move_on(other.outcome):
                    return self._give_up()
            else:
                return replace(account, notes=self._refusals + account.notes)

    def _reference_refusal(self) -> str:
        """A reference that fails at sizes of our choosing is not broken."""
        try:
            self.rig.survey(self.pair.problem.at(self.fit.sizes))
        except BadInput as broken:
            if not self.fit.sizes:
                raise
            return str(broken).removeprefix(f"{self.pair.problem.path} is broken: ")
        return ""

    def _move_on(self, outcome: Outcome) -> bool:
        """Choose the next sizes to try, if there are any."""
        assert outcome.stopped is not None
        if outcome.stopped.kind is StopKind.SLOW:
            return self._shrink(outcome.stopped.projected, bool(outcome.stopped.stuck_at))
        self._refusals.append(f"the candidate refused {_spell(self.fit)}: {outcome.message}")
        tried = [fit.sizes for fit, _ in self._setbacks]
        cuts = self.rig.oracle.ask("batch_cuts", self.pair.problem)[0]["cuts"]
        untried = [cut for cut in (cuts[-1:] + cuts[:1]) if cut not in tried]
        if untried:
            self.fit, self.rig = (
                Fit(**self.rig.oracle.ask("fit", self.pair.problem, sizes=untried[0])[0]),
                sizes.patient(self.rig),
            )
        return bool(untried)

    def _shrink(self, projected: float, stuck: bool) -> bool:
        if self.rig.limits.work >= sizes.PATIENT_WORK:
            return False
        self.progress("reducing the problem for the interpreter")
        share = STUCK_SHARE if stuck else min(1 / 2, TARGET_WORK / projected)
        smaller = Fit(**self.rig.oracle.ask("fit", self.pair.problem, sizes=self.fit.sizes, share=share)[0])
        if smaller.load < self.fit.load:
            self.fit = smaller
        else:
            self.rig = sizes.patient(self.rig)
        return True

    def _give_up(self) -> Account:
        outcome = self._setbacks[-1][1]
        assert outcome.stopped is not None
        if all(o.stopped and o.stopped.stuck_at for _, o in self._setbacks) and not self.first.sizes:
            self.fit = self.first
            message = f"never left the loop at {outcome.stopped.stuck_at}, at the given sizes or the smallest"
            command = self.settings.command("replay", self.pair, [FIRST])
            found = Finding("given", Verdict.HANG, message, command, outcome.case.id)
            return Account([found], probes=[ProbeSummary("given", Status.FAILED, "1 of 1 draw")], outcomes=[outcome])
        if self._refusals:
            self.fit = next(fit for fit, seen in self._setbacks if sizes.is_refusal(seen))
            return _unable(f"the given sizes are too large to judge here, and {self._refusals[0]}")
        return _unable(f"the kernel is too slow to interpret, even at {_spell(self.fit)}. Judge it on a GPU")


def _spell(fit: Fit) -> str:
    return ", ".join(f"{name}={size}" for name, size in fit.sizes.items()) or "the given sizes, which cannot be cut"


def _unable(reason: str) -> Account:
    return Account(reason=reason, probes=[ProbeSummary("given", Status.SKIPPED, "no size could be run")])
