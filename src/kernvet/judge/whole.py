"""Runs the candidate at the given size, in a worker of its own. On a GPU that worker goes on to be timed."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from kernvet.core.case import FULL, VARIED, Case
from kernvet.core.codec import Garbled
from kernvet.core.protocol import Report
from kernvet.core.result import BadInput, Code
from kernvet.judge import policy
from kernvet.judge.candidate import Candidate
from kernvet.judge.runner import PATIENT_WORK, Runner
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import CaseRef, CompareValues, InspectWhole, StageWhole
from kernvet.probes.outcome import Outcome
from kernvet.worker.client import Stopped, Worker, malformed
from kernvet.worker.requests import CallOnce, Take


class Whole:
    """`runner` has the sizes of the other probes, and knows how the candidate comes by its weights."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.oracle, self.problem = runner, runner.oracle, runner.uncut.problem
        self.rule = replace(runner.rule, precision=runner.options.precision)
        self.on_gpu = runner.session.device != "cpu"
        self.sent = False  # its worker does not draw as the oracle does, and is sent the bytes
        self.draws = 0  # of the last run
        self._candidate: Candidate | None = None

    def run(self, confirming: bool = False) -> Outcome:
        """In a new worker: the first draw that does not hold, or else the one that came nearest to failing."""
        self.close()
        outcomes: list[Outcome] = []
        for case in self._cases():
            outcomes.append(self.draw(case, confirming))
            self.draws = len(outcomes)
            if not outcomes[-1].held:
                return outcomes[-1]
        return max(outcomes, key=lambda outcome: outcome.score)

    def _cases(self) -> Iterator[Case]:
        """On a GPU the second call is the first after tuning. The third shows a shortcut that only this size takes."""
        options = self.runner.options
        yield FULL
        if self.on_gpu:
            yield replace(FULL, name="1")
        if self.on_gpu and options.holds_to("values") and not options.turns_off("values") and self._can_vary():
            yield VARIED

    def _can_vary(self) -> bool:
        try:
            self.oracle.ask(StageWhole(self.problem, int(VARIED.name)))
        except Unable:
            return False
        return True

    def run_alone(self, case: Case) -> Outcome:
        with closing(Whole(self.runner)) as anew:
            return anew.draw(case)

    def draw(self, case: Case, confirming: bool = False) -> Outcome:
        outcome = self._decided(case, confirming)
        if not (outcome.held and self.on_gpu):
            self.close()
        return outcome

    def _decided(self, case: Case, confirming: bool) -> Outcome:
        facts = policy.Facts(self.runner.options, self.problem.spell)
        try:
            report = self._call(candidate := self.candidate(confirming), case)
            changed = report.conduct.changed if self.runner.options.watches_memory else ()
            comparison = self.oracle.ask(
                CompareValues(CaseRef(self.problem, case.id), report.returned, self.rule, changed)
            )
        except Garbled as garbled:
            return policy.decide(Outcome(case, stop=malformed(str(garbled)).stop), facts)
        except Stopped as stopped:
            return policy.decide(Outcome(case, stop=stopped.stop), facts)
        except (Unable, BadInput) as unable:
            return policy.not_run(case, unable.code if isinstance(unable, Unable) else Code.REFERENCE, str(unable))
        outcome = Outcome(case, "; ".join(report.launches.chosen), comparison, drew=report.drew)
        return policy.decide(outcome, replace(facts, weights=self.runner.doubt_of_weights(candidate, outcome)))

    def _call(self, candidate: Candidate, case: Case) -> Report:
        candidate.begin(FULL)
        while True:
            staged = self.oracle.ask(StageWhole(self.problem, int(case.name), self.sent))
            mark = candidate.worker.ask(Take(int(case.name), staged.invocation, staged.tensors, staged.varied))
            if staged.tensors is not None or mark == staged.mark:
                self.sent = staged.tensors is not None
                return candidate.worker.ask(CallOnce(), self.runner.options.timeout)
            self.sent = True

    def candidate(self, confirming: bool = False) -> Candidate:
        """Raises Unable or BadInput."""
        if self._candidate is None:
            runner = self.runner
            survey = replace(
                runner.survey, inventory=self.oracle.ask(InspectWhole(self.problem, runner.session.memory, confirming))
            )
            worker = Worker(runner.server, replace(runner.allowance, work=PATIENT_WORK))
            self._candidate = Candidate(
                self.oracle, worker, runner.uncut, survey, runner.setup, {}, usual=runner.usual, timed=True
            )
        return self._candidate

    @property
    def is_open(self) -> bool:
        return self._candidate is not None

    def close(self) -> None:
        if self._candidate is not None:
            self._candidate.worker.close()
            self.runner.reads.update(self._candidate.worker.reads)
        self._candidate = None
