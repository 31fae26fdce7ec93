"""One candidate against one problem at one size: carries each case from the oracle to a worker and back."""

from collections.abc import Iterator
from dataclasses import replace

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Changes, Pairing
from kernvet.probes.rig import Rig
from kernvet.probes.sitting import Sitting, Way
from kernvet.problems.suite import Case, Suite
from kernvet.worker.client import Stopped, Trouble


class Trial:
    def __init__(self, rig: Rig, suite: Suite, load: float = 0.0) -> None:
        self.rig, self.suite, self.precision = rig, suite, rig.precision
        self.load = load  # its cost, where 1 is the largest problem that is judged as given
        self.survey = rig.survey(suite.problem)
        self.way, self._settled = Way(), False
        self.notes: list[str] = []
        self._init_sources = 1
        self._pairings: dict[int, Pairing] = {}  # by init source
        self._sitting: Sitting | None = None
        self._strays: dict[str, Case] = {}

    @property
    def sitting(self) -> Sitting:
        self._sitting = self._sitting or Sitting(self.rig, self.suite, self.survey, self.way)
        return self._sitting

    @property
    def history(self) -> list[Case]:
        """What the present worker has run."""
        return list(self._sitting.history) if self._sitting else []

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

    def attempt(self, case: Case, *, number: int = 0, diagnose: bool = True) -> Outcome:
        """Run a case on the present worker. `number` varies what the candidate's own random generators draw."""
        best = self._attempt(case, number, diagnose)
        if self._settled:
            return best
        self._settled, chosen = True, self.way
        for way in self._other_ways():
            if not best.verdict or (best.stopped and best.stopped.kind is not Trouble.RAISED):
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

    def _attempt(self, case: Case, number: int, diagnose: bool) -> Outcome:
        sitting, label, imported = self.sitting, "", False
        try:
            self._init_sources, self.notes = sitting.loaded["init_sources"], list(sitting.loaded["notes"])
            imported = True
            self._pairings[self.way.init_source] = sitting.pairing
            made, _ = sitting.ask_oracle("make", case)
            label = made["label"]
            sitting.begin(case)
            calls = [sitting.call(case, step, number) for step in range(made["steps"])]
            reports, blobs = [report for report, _ in calls], [blob for _, returned in calls for blob in returned]
            rule = {"precision": self.precision, "tolerances": self.rig.tolerances, "diagnose": diagnose}
            fields, _ = sitting.ask_oracle("compare", case, *blobs, reports=reports, rule=rule)
        except Stopped as stopped:
            self.close()  # whatever state it was left in must not touch the next case
            return Outcome(case, label, stopped=stopped, on_import=not imported, programs=tuple(stopped.programs))
        except Unable as unable:
            return Outcome(case, label, skipped=str(unable))
        comparison = self._in_light_of_other_draws(case, Comparison.from_json(fields))
        programs = tuple(size for report in reports for size in report["programs"])
        return Outcome(case, label, comparison, drew=any(report["drew"] for report in reports), programs=programs)

    def _in_light_of_other_draws(self, case: Case, comparison: Comparison) -> Comparison:
        """Rounding does not put the same element out of bounds on fresh draws."""
        if case.probe != "given" or comparison.standing is not Standing.MARGINAL:
            return comparison
        again = [element for element in comparison.strays if self._strays.setdefault(element, case) != case]
        return replace(comparison, standing=Standing.OUTSIDE) if again else comparison

    def close(self) -> None:
        """End the worker. The next case gets a fresh one."""
        if self._sitting is not None:
            self._sitting.worker.close()
        self._sitting, self._strays = None, {}


def _merit(outcome: Outcome) -> tuple[bool, bool, bool]:
    return outcome.held, bool(outcome.comparison and outcome.comparison.fits), outcome.differs_in_values
