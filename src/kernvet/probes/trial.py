"""One candidate against one problem at one size: carries each case from the oracle to a worker and back."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.client import Oracle, Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Copy, Pairing
from kernvet.problems.suite import Case, Suite
from kernvet.problems.weights import Inventory
from kernvet.runtime.channel import Blob, Message
from kernvet.runtime.forks import ForkServer
from kernvet.worker.client import Limits, Stopped, Trouble, Worker


@dataclass(frozen=True)
class Rig:
    """What the trials of a run share."""

    server: ForkServer
    oracle: Oracle
    limits: Limits
    precision: str | None = None
    tolerances: tuple[float, float] | None = None  # atol and rtol, in place of the envelope


@dataclass(frozen=True)
class Survey:
    """What the oracle learned of the problem."""

    inventory: Inventory
    stateful: bool
    has_modes: bool
    random: str
    values: list[str]


class Trial:
    def __init__(self, rig: Rig, suite: Suite, load: float = 0.0) -> None:
        self.rig, self.suite, self.precision = rig, suite, rig.precision
        self.load = load  # its cost, where 1 is the largest problem that is judged as given
        self.notes: list[str] = []
        self.history: list[Case] = []  # what the present worker has run
        # How the candidate gets its weights: whose init arguments, and whether the reference's are copied in.
        self.init_source, self.copying = 0, True
        self._init_sources, self._settled = 1, False
        self._worker: Worker | None = None
        self._pairing: Pairing | None = None
        self._holds: tuple[Any, ...] | None = None  # the weights of the worker's model
        self._strays: dict[str, Case] = {}

    @cached_property
    def survey(self) -> Survey:
        fields, _ = self.rig.oracle.ask("survey", self.suite.problem)
        return Survey(**{**fields, "inventory": Inventory.from_json(fields["inventory"])})

    def pairing(self) -> Pairing:
        """Known once a case has been attempted."""
        assert self._pairing is not None
        return self._pairing

    @property
    def had_to_choose(self) -> bool:
        """Whether the first case settled how the candidate gets its weights."""
        return (self.init_source, self.copying) != (0, True)

    def attempt(self, case: Case, *, number: int = 0, diagnose: bool = True) -> Outcome:
        """Run a case on the present worker. `number` varies what the candidate's own random generators draw."""
        outcome = self._attempt(case, number, diagnose)
        if not self._settled:
            self._settled = True
            outcome = self._best_way(outcome, number, diagnose)
        return outcome

    def _best_way(self, outcome: Outcome, number: int, diagnose: bool) -> Outcome:
        """A copy by name breaks a weight that was repacked in place, where the shared seed would have done."""
        best, way = outcome, (0, True)
        for other in [
            (0, False),
            *((source, copying) for source in range(1, self._init_sources) for copying in (True, False)),
        ]:
            gone = best.stopped is not None and best.stopped.kind is not Trouble.RAISED
            if not best.verdict or gone or (not other[1] and not (self._pairing and self._pairing.copies())):
                continue
            self.close()
            self.init_source, self.copying = other
            tried = self._attempt(outcome.case, number, diagnose)
            if _merit(tried) > _merit(best):
                best, way = tried, other
        if way != (self.init_source, self.copying):
            self.close()
            self.init_source, self.copying = way
            return self._attempt(outcome.case, number, diagnose)
        return best

    def _attempt(self, case: Case, number: int, diagnose: bool) -> Outcome:
        label, loaded = "", False
        try:
            worker = self._worker or self._load()
            loaded = True
            randomised, copies = self._weights_for(worker, case)
            reports, blobs, step, steps = list[Message](), list[Blob](), 0, 1
            while step < steps:
                call, (blob,) = self.ask_oracle("call", case, randomised, step=step)
                label, steps = call["label"], call["steps"]
                if step == 0:
                    self._set_weights(worker, case, randomised, copies)
                    self.history.append(case)
                report, returned = self._call(
                    worker, call, blob, step, f"{self.suite.problem.seed} {case.id} {number} {step}"
                )
                reports, blobs, step = [*reports, report], blobs + returned, step + 1
            rule = {"precision": self.precision, "tolerances": self.rig.tolerances, "diagnose": diagnose}
            fields, _ = self.ask_oracle("compare", case, randomised, *blobs, reports=reports, rule=rule)
        except Stopped as stopped:
            self.close()  # whatever state it was left in must not touch the next case
            return Outcome(case, label, stopped=stopped, on_import=not loaded, programs=tuple(stopped.programs))
        except Unable as unable:
            return Outcome(case, label, skipped=str(unable))
        programs = tuple(size for report in reports for size in report["programs"])
        return Outcome(
            case, label, self._in_light_of_other_draws(case, Comparison.from_json(fields)), programs=programs
        )

    def ask_oracle(
        self, verb: str, case: Case, randomised: list[int], *blobs: Blob, **fields: Any
    ) -> tuple[Message, list[Blob]]:
        return self.rig.oracle.ask(verb, self.suite.problem, *blobs, case=case.id, randomised=randomised, **fields)

    def _load(self) -> Worker:
        self._worker = worker = Worker(self.rig.server, self.rig.limits)
        loaded, _ = worker.ask(
            "load",
            problem=self.suite.problem.to_json(),
            candidate=self.suite.candidate,
            work_limit=self.rig.limits.work,
        )
        self._init_sources, self.notes = loaded["init_sources"], list(loaded["notes"])
        return worker

    def _weights_for(self, worker: Worker, case: Case) -> tuple[list[int], list[Copy]]:
        if self._holds is None:
            built, _ = worker.ask("build", init_source=self.init_source)
            self._pairing, self._holds = Pairing(self.survey.inventory, Inventory.from_json(built)), ([], [], True)
        copies = self.pairing().copies() if self.copying else []
        if case.probe != "weights":
            return [], copies
        changes = self.pairing().changes(self.copying)
        return changes.randomised, [copy for copy in copies if copy[0] not in changes.randomised] + changes.copies

    def _set_weights(self, worker: Worker, case: Case, randomised: list[int], copies: list[Copy]) -> None:
        """A stateful model is built anew for each case, as the reference is. Any other lives on, and may go stale."""
        weights = ([case.id] if randomised else [], copies)
        if self._holds is None or self._holds[:2] != weights or (self.survey.stateful and not self._holds[2]):
            fields, (blob,) = self.ask_oracle("weights", case, randomised, copies=copies)
            worker.ask("rebuild", blob, **fields)
        self._holds = (*weights, False)

    def _call(self, worker: Worker, call: Message, blob: Blob, step: int, seed: str) -> tuple[Message, list[Blob]]:
        worker.ask("write", blob, buffers=str(step), tensors=call["tensors"])
        return worker.ask("call", calls=1, buffers=str(step), **call["call"], seed=zlib.crc32(seed.encode()))

    def _in_light_of_other_draws(self, case: Case, comparison: Comparison) -> Comparison:
        """Rounding does not put the same element out of bounds on fresh draws."""
        if case.probe != "given" or comparison.standing is not Standing.MARGINAL:
            return comparison
        again = [element for element in comparison.strays if self._strays.setdefault(element, case) != case]
        return replace(comparison, standing=Standing.OUTSIDE) if again else comparison

    def worker_as_given(self, case: Case) -> Worker:
        """A worker whose model has the weights of this case. Raises Stopped."""
        worker = self._worker or self._load()
        self._set_weights(worker, case, *self._weights_for(worker, case))
        return worker

    def close(self) -> None:
        """End the worker. The next case gets a fresh one."""
        if self._worker is not None:
            self._worker.close()
        self._worker, self._holds, self.history, self._strays = None, None, [], {}


def _merit(outcome: Outcome) -> tuple[bool, ...]:
    return (
        outcome.held,
        outcome.comparison is not None and outcome.comparison.fits is not None,
        outcome.differs_in_values,
    )
