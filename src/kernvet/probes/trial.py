"""One candidate against one problem: finds each case a sitting, in a new worker where it needs one."""

from collections.abc import Iterator
from dataclasses import replace

from kernvet.contracts.comparison import Standing
from kernvet.core.stop import Launches, StopKind
from kernvet.oracle.client import Unable
from kernvet.probes.answers import Answers, replayed
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Changes, Pairing
from kernvet.probes.putting import UNWATCHABLE, put
from kernvet.probes.question import Question
from kernvet.probes.rig import Rig, Survey
from kernvet.probes.sitting import Sitting, Way
from kernvet.problems.pair import Pair
from kernvet.process.channel import Message
from kernvet.worker.client import Worker


class Trial:
    def __init__(self, rig: Rig, pair: Pair, load: float = 0.0) -> None:
        self.rig, self.pair, self.precision = rig, pair, rig.precision
        self.load = load  # its cost, where 1 is the largest problem that is judged as given
        self.survey = rig.survey(pair.problem)
        self.way, self._settled = Way(copying=self.survey.shares_weights), False
        self.notes: list[str] = []
        self.oddities: list[str] = []
        self.launches = Launches()  # of the problem's own draws
        self._init_sources = 1
        self._pairings: dict[int, Pairing] = {}  # by init source
        self._worker: Worker | None = None
        self._sitting: Sitting | None = None
        self._reloads = True  # a worker may load the candidate again
        self._strays: dict[str, Question] = {}
        self._answers = Answers()
        self.has_kernels = False

    def plan(self, probe: str) -> Message:
        return self.rig.oracle.ask("plan", self.pair.problem, probe=probe)[0]

    def sitting(self, case: Question) -> Sitting:
        """Raises Unable if the reference does not accept the case's sizes."""
        held, target = self._sitting, case.interpreter.get("target")
        if held and (held.sizes, held.target) == (case.sizes, target) and not (case.fresh and held.history):
            return held
        resized = case.sizes and self.rig.oracle.ask("resize", self.pair.problem, case=case.id)[0]
        if not self._reloads or (case.fresh and self._worker and self._worker.has_libraries):
            self.close()
        reloaded, self._worker = self._worker is not None, self._worker or Worker(self.rig.server, self.rig.limits)
        survey = Survey.from_json(resized) if resized else self.survey
        self._sitting = Sitting(self.rig, self.pair, survey, self.way, self._worker, case.sizes)
        self._sitting.target, self._sitting.reloaded = target, reloaded
        return self._sitting

    def history(self, case: Question) -> list[Question]:
        """What the model that would get this case has run."""
        same = self._sitting and self._sitting.sizes == case.sizes and not case.fresh
        return list(self._sitting.history) if self._sitting and same else []

    @property
    def pairing(self) -> Pairing:
        """Known once the candidate has been built."""
        return self._pairings[self.way.init_source]

    @property
    def changes(self) -> Changes:
        return self.pairing.changes(self.way.copying)

    @property
    def had_to_choose(self) -> bool:
        """Whether the first case settled how the candidate gets its weights."""
        return self.way != Way()

    def attempt(self, case: Question, *, number: int = 0, diagnose: bool = True) -> Outcome:
        """Run a case on the present worker. `number` varies what the candidate's own random generators draw."""
        outcome = self._attempt(case, number, diagnose)
        outcome = outcome if self._settled else self._settle(outcome, number, diagnose)
        if case.tentative and outcome.verdict:
            self.close()
            stale = outcome.differs_in_values and self._attempt(case, number, False).held
            self.close()
            return outcome if stale else outcome.set_aside("the candidate may assume that this input never changes")
        wary = self._sitting is not None and self._sitting.wary
        if not wary or (earlier := self._answers.repeated_by(outcome)) is None:
            return outcome
        self.close()
        return replayed(outcome, earlier, alone=self._attempt(case, number, False))

    def _settle(self, best: Outcome, number: int, diagnose: bool) -> Outcome:
        case = best.case
        self._settled, chosen = True, self.way
        for way in self._other_ways():
            if not best.verdict or (best.stopped and best.stopped.kind is not StopKind.RAISED):
                break
            self._take(way)
            if _merit(tried := self._attempt(case, number, diagnose)) > _merit(best):
                best, chosen = tried, way
        if chosen == self.way:
            return best
        self._take(chosen)
        return self._attempt(case, number, diagnose)

    def _other_ways(self) -> Iterator[Way]:
        """A copy by name breaks a weight that was repacked in place, where the shared seed would have done."""
        for source in range(self._init_sources):
            if source:
                yield Way(source)
            if source in self._pairings and self._pairings[source].copies():
                yield Way(source, copying=False)

    def _take(self, way: Way) -> None:
        self.close()
        self.way = way

    def _attempt(self, case: Question, number: int, diagnose: bool) -> Outcome:
        try:
            sitting = self.sitting(case)
        except Unable as unable:
            return Outcome(case, skipped=str(unable))
        outcome = put(sitting, case, number, self.rig.rule(self.precision, diagnose=diagnose))
        self._learn(sitting, outcome)
        # Loading a file twice is our doing, so only a new process can give a probe its first failure.
        if sitting.reloaded and (outcome.on_import or (diagnose and outcome.verdict and len(sitting.history) <= 1)):
            self._reloads = not outcome.on_import
            self.close()
            again = self._attempt(case, number, diagnose)
            if again.held and not outcome.on_import:
                self.oddities.append(
                    f"{case.id} failed once in a process that had run other cases, and held in a new one"
                )
            return again
        if outcome.stopped or not sitting.worker.sound or outcome.skipped == UNWATCHABLE:
            self.close()  # whatever state it was left in must not touch the next case
        elif sitting.interrupted:
            self._sitting = None
        if outcome.skipped == UNWATCHABLE and case.probe != "memory":
            return replace(self._attempt(replace(case, guarded=False), number, diagnose), case=case)
        return self._in_light_of_other_draws(outcome)

    def _learn(self, sitting: Sitting, outcome: Outcome) -> None:
        if outcome.case.probe == "given":
            self.launches += outcome.launches
        if not sitting.sizes and "loaded" in vars(sitting):
            self._init_sources, self.notes = sitting.loaded["init_sources"], list(sitting.loaded["notes"])
            self.has_kernels = sitting.loaded["has_kernels"]
        if not sitting.sizes and "pairing" in vars(sitting):
            self._pairings[self.way.init_source] = sitting.pairing

    def _in_light_of_other_draws(self, outcome: Outcome) -> Outcome:
        case, comparison = outcome.case, outcome.comparison
        if case.probe != "given" or comparison is None or comparison.standing is not Standing.MARGINAL:
            return outcome
        earlier = [element for element in comparison.strays if self._strays.setdefault(element, case) != case]
        return replace(outcome, comparison=comparison.in_light_of(earlier))

    def close(self) -> None:
        """End the worker. The next case gets a fresh one."""
        if self._worker is not None:
            self._worker.close()
        self._worker, self._sitting, self._strays = None, None, {}


def _merit(outcome: Outcome) -> tuple[bool, bool, bool]:
    return outcome.held, bool(outcome.comparison and outcome.comparison.fits), outcome.differs_in_values
