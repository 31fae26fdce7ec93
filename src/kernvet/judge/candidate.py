"""One loading of the candidate in a worker, at one size: it is built, and given each case's weights and inputs."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kernvet.core.case import Case
from kernvet.core.protocol import Counterpart, Form, Inputs, Report
from kernvet.judge.matching import Trial
from kernvet.judge.task import Task
from kernvet.oracle.client import Oracle
from kernvet.oracle.requests import CaseRef, CopyWeights, MakePlan, StageTrace, Staging, Survey, Variant
from kernvet.probes.pairing import Pairing
from kernvet.probes.weights import ENLARGED
from kernvet.problems.weights import Link
from kernvet.worker import requests
from kernvet.worker.client import Worker, malformed

BRIEF_BYTES = 2**22  # inputs that are written within the call's own time


@dataclass(frozen=True)
class Setup:
    """How the candidate comes by its weights."""

    init_source: int = 0  # whose init arguments it gets, where its own differ from the problem's
    copying: bool = True  # else it keeps what the shared seed gave it


@dataclass
class Candidate:
    """Every method that reaches the worker may raise Stopped."""

    oracle: Oracle
    worker: Worker
    task: Task
    survey: Survey
    setup: Setup
    constants: Mapping[str, int | str]  # that differ from the task's
    target: str | None = None  # the GPU that it is told of
    reloaded: bool = False  # the worker has loaded it before
    usual: Pairing | None = None  # as the runs at the task's sizes have left it
    timed: bool = False  # it is then built as its users build it
    trial: Trial | None = None  # whose weights it gets
    loaded: requests.Loaded | None = None
    pairing: Pairing | None = None
    history: list[Case] = field(default_factory=list)
    _holds: tuple[str | None, tuple[Link, ...]] = (None, ())  # whose weights the worker's model has
    _differentiable: requests.Differentiable | None = None

    def build(self) -> Pairing:
        """A worker that loads again builds at one go. If it dies meanwhile, a new one shows in which of the two."""
        source, task = self.setup.init_source, self.task
        if self.loaded is None:
            problem, work = task.problem.at(self.constants), self.worker.allowance.work
            at_once = source if self.reloaded else None
            load = requests.Load(problem, task.pair.candidate, work, self.target, task.is_a_file, at_once)
            self.loaded = self.worker.ask(replace(load, timed=self.timed))
        if self.pairing is None:
            built = self.loaded.built or self.worker.ask(requests.Build(source))
            known = all(0 <= number < len(built.weights) for weight in built.weights for number in weight.sources)
            if not known or any(length < 1 for weight in built.weights for length in weight.shape):
                raise malformed("an inventory of weights that it does not have")
            self.pairing = Pairing(self.survey.inventory, built, self.survey.states, self.usual)
        return self.pairing

    def ref(self, case: Case) -> CaseRef:
        """How the oracle knows the case."""
        variant = self._variant(case) if case.reweighted else Variant()
        if case.backward:
            variant = replace(variant, fed=self.differentiate(case).outputs, demanded=self.task.options.backward)
        return CaseRef(self.task.problem, case.id, variant)

    def _variant(self, case: Case) -> Variant:
        if trial := self.trial:
            randomised = trial.pairing.changes(self.setup.copying).randomised if trial.reweighted else []
            return Variant(randomised, alike=[group.members for group in trial.groups], moved=trial.moved)
        changes = self.build().changes(self.setup.copying)
        enlarged = self.oracle.ask(MakePlan(self.task.problem, case.probe)).enlarged if case == ENLARGED else []
        return Variant(changes.randomised, [number for number in enlarged if number in changes.movable])

    def differentiate(self, case: Case) -> requests.Differentiable:
        if self._differentiable is None:
            inputs = self.oracle.ask(StageTrace(CaseRef(self.task.problem, case.id)))
            self.worker.ask(requests.Write("traced", inputs.tensors))
            request = requests.Differentiate(inputs.invocation, "traced")
            self._differentiable = self.worker.ask(request, self.worker.allowance.call_seconds)
            self._holds = ("traced", ()) if self.survey.stateful else self._holds
        return self._differentiable

    def begin(self, case: Case, form: Form | None = None) -> None:
        """A stateful model is built anew for each case, as the reference is. Any other lives on, and may go stale."""
        weights = (case.id if case.reweighted or form else None, self._links(case))
        if self.trial or weights != self._holds or ((self.survey.stateful or form) and self.history):
            values = self.oracle.ask(CopyWeights(self.ref(case), weights[1]))
            self.worker.ask(requests.Rebuild(values, weights[1], form or Form()))
        self._holds = weights
        self.history += [] if self.history[-1:] == [case] else [case]

    def _links(self, case: Case) -> tuple[Link, ...]:
        variant = self._variant(case) if case.reweighted else Variant()
        pairing = self.trial.pairing if self.trial else self.build()
        links = pairing.writes(self.setup.copying, [*variant.randomised, *variant.enlarged])
        return tuple(self.trial.links(links) if self.trial else links)

    def _counterparts(self) -> tuple[dict[str, Counterpart], set[str]]:
        """With the reference's names under which nothing of the candidate's may be read."""
        if self.trial:
            return self.trial.counterparts(), set(self.survey.states)
        return self.build().counterparts(self.setup.copying), self.build().misnamed()

    def call(
        self, case: Case, staging: Staging, step: int, number: str, seconds: float, sampled: bool = False
    ) -> Report:
        """Steps below zero come before the judged ones. `number` varies what its own generators draw, if they may."""
        inputs: Inputs = staging.before[step] if step < 0 else staging.calls[step]
        invocation, brief = inputs.invocation, self.worker.has_written and inputs.tensors.blob.size <= BRIEF_BYTES
        if not brief:
            self.worker.ask(requests.Write(str(step), inputs.tensors))
            self.worker.has_written = True
        if invocation.capture:  # the model may keep what it made during the capture
            self._holds = ("captured", ())
        if invocation.gradients and staging.upstream:
            self.worker.ask(requests.Write("upstream", staging.upstream))
        counterparts, misnamed = self._counterparts() if invocation.gradients or invocation.states else ({}, set())
        states = {name: new for name, new in invocation.states.items() if name in counterparts or name not in misnamed}
        own = zlib.crc32(f"{self.task.problem.seed} {case.id} {number} {step}".encode())
        request = requests.Call(
            replace(invocation, states=states),
            buffers=str(step),
            tensors=inputs.tensors if brief else None,
            seed=staging.seeds[step] if staging.seeds and step >= 0 else own,
            keep=None if case.conduct != "all" else "first" if step == -len(staging.before) else "next",
            poison=case.poison,
            guarded=case.guarded,
            traced=case.traced,
            given=case.probe == "given",
            emulation=case.emulation,
            counterparts=counterparts,
            sampled=sampled,
        )
        report = self.worker.ask(request, seconds)
        if (case.traced and report.trace is None) or (invocation.capture and report.replays is None):
            raise malformed("a report without what it was asked to watch")
        self.worker.has_libraries = report.libraries
        return report
