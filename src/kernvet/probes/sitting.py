"""One loading of the candidate, at one size: it is built, and given each case's weights and inputs."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kernvet.contracts.comparison import Comparison
from kernvet.core.codec import Blob
from kernvet.probes.pairing import Copy, Pairing
from kernvet.probes.question import Question
from kernvet.probes.rig import Rig, Survey
from kernvet.problems.pair import Pair
from kernvet.problems.weights import Inventory
from kernvet.process.channel import Message
from kernvet.worker.client import Worker

ENLARGED_SECONDS = 3.0
ENLARGED_WORK = 1.5  # for the interpreter, in about seconds


@dataclass(frozen=True)
class Way:
    """How the candidate comes by its weights."""

    init_source: int = 0  # whose init arguments it gets, where its own differ from the problem's
    copying: bool = True  # else it keeps what the shared seed gave it


class Called(NamedTuple):
    mark: str | None  # of its inputs
    report: Message
    outputs: Blob


class Sitting:
    """Every method that reaches the worker may raise Stopped."""

    def __init__(self, rig: Rig, pair: Pair, survey: Survey, way: Way, worker: Worker, sizes: dict[str, int]) -> None:
        self.rig, self.pair, self.survey, self.way, self.worker, self.sizes = rig, pair, survey, way, worker, sizes
        self.target: str | None = None  # the GPU that the candidate is told of when it is loaded
        self.reloaded = False  # the worker has loaded the candidate before
        self.history: list[Question] = []
        self._holds: tuple[str | None, list[Copy]] = (None, [])  # the weights of the worker's model
        self.interrupted = False  # a verb did not return, so the model may be half changed
        self._traced: Message | None = None

    @cached_property
    def loaded(self) -> Message:
        """A worker that loads again builds at one go. If it dies meanwhile, a new one shows in which of the two."""
        fields: Message = {"problem": self.pair.problem.at(self.sizes).to_json(), "candidate": self.pair.candidate}
        fields["init_source"] = self.way.init_source if self.reloaded else None
        return self.worker.ask("load", work_limit=self.rig.limits.work, target=self.target, wary=self.wary, **fields)[0]

    @property
    def wary(self) -> bool:
        """Whether the candidate is a file of its own, which may cheat."""
        return self.rig.server.reads_files and self.pair.problem.suite is None

    @cached_property
    def pairing(self) -> Pairing:
        built = self.loaded.get("built") or self.worker.ask("build", init_source=self.way.init_source)[0]
        return Pairing(self.survey.inventory, Inventory.from_json(built))

    def ask_oracle(self, verb: str, case: Question, *blobs: Blob, **fields: Any) -> tuple[Message, list[Blob]]:
        return self.rig.oracle.ask(verb, self.pair.problem, *blobs, **self._named(case), **fields)

    def _named(self, case: Question) -> Message:
        variant: Message = {"randomised": self.pairing.changes(self.way.copying).randomised} if case.reweighted else {}
        if case.probe == "gradients":
            variant |= {"fed": self.traced(case)["outputs"], "demanded": self.rig.demands.backward}
        return {"case": case.id, "variant": variant}

    def traced(self, case: Question) -> Message:
        """Which of the candidate's outputs have a gradient, and whether it has a backward of its own."""
        if self._traced is None:
            fields, (blob,) = self.rig.oracle.ask("traceable", self.pair.problem, case=case.id)
            self.worker.ask("write", blob, buffers="traced", tensors=fields["tensors"])
            self._traced = self.worker.ask("trace", seconds=self._seconds(case), buffers="traced", call=fields["call"])[
                0
            ]
            self._holds = ("traced", []) if self.survey.stateful else self._holds
        return self._traced

    def begin(self, case: Question) -> None:
        """A stateful model is built anew for each case, as the reference is. Any other lives on, and may go stale."""
        weights = (case.id if case.reweighted else None, self._copies(case))
        if weights != self._holds or (self.survey.stateful and self.history):
            fields, (blob,) = self.ask_oracle("weights", case, copies=weights[1])
            self.worker.ask("rebuild", blob, **fields)
        self._holds = weights
        self.history += [] if self.history[-1:] == [case] else [case]

    def _copies(self, case: Question) -> list[Copy]:
        pairing = self.pairing
        copies = pairing.copies() if self.way.copying else []
        if not case.reweighted:
            return copies
        changes = pairing.changes(self.way.copying)
        return [copy for copy in copies if copy[0] not in changes.randomised] + changes.copies

    def call(self, case: Question, step: int, number: str, first: bool) -> Called:
        """`number` varies what the candidate's own random generators draw."""
        inputs, unwritten = self.rig.oracle.inputs(self.pair.problem, step=step, **self._named(case))
        if not (inputs["mark"] and self.worker.has_written):  # only a brief write may share the call's time
            self.worker.ask("write", *unwritten, buffers=str(step), tensors=inputs["tensors"])
            self.worker.has_written, unwritten = True, []
        call = inputs["call"] | {"poison": case.poison, "guarded": case.guarded}
        if "graph" in call:  # the model may keep what it made during the capture
            self._holds = ("captured", [])
        if "gradients" in call:
            call["gradients"] = self._gradients(case, call["gradients"])
        report, blobs = self.worker.ask(
            "call",
            *unwritten,
            seconds=self._seconds(case),
            buffers=str(step),
            tensors=inputs["tensors"],
            seed=zlib.crc32(f"{self.pair.problem.seed} {case.id} {number} {step}".encode()),
            call=call,
            traced=case.traced,
            keep=None if case.conduct != "all" else "first" if first else "next",
            interpreter=({"limit": ENLARGED_WORK} if case.enlarged else {}) | dict(case.interpreter),
        )
        return Called(inputs["mark"], report, blobs[0])

    def compare(self, case: Question, calls: list[Called], rule: Message) -> Comparison:
        """Raises Redrawn."""
        rule = rule | {"conduct": case.conduct if self.rig.demands.memory or case.probe == "memory" else None}
        marks, reports, blobs = zip(*calls, strict=True)
        return Comparison.from_json(
            self.ask_oracle("compare", case, *blobs, marks=marks, reports=reports, rule=rule)[0]
        )

    def _gradients(self, case: Question, wanted: Message) -> Message:
        fields, (blob,) = self.ask_oracle("upstream", case)
        self.worker.ask("write", blob, buffers="upstream", **fields)
        own = self.pairing.parameters(self.way.copying)
        parameters = [own[ours] | {"name": name} for ours, name in wanted["parameters"].items() if ours in own]
        return wanted | {"parameters": parameters}

    def _seconds(self, case: Question) -> float:
        return min(self.rig.limits.call_seconds, ENLARGED_SECONDS) if case.enlarged else self.rig.limits.call_seconds
