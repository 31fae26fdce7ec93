"""The life of one worker: it loads the candidate, builds it, and is given each case's weights and inputs."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kernvet.probes.pairing import Copy, Pairing
from kernvet.probes.rig import Rig, Survey
from kernvet.problems.suite import Case, Suite
from kernvet.problems.weights import Inventory
from kernvet.runtime.channel import Blob, Message
from kernvet.worker.client import Worker


@dataclass(frozen=True)
class Way:
    """How the candidate comes by its weights."""

    init_source: int = 0  # whose init arguments it gets, where its own differ from the problem's
    copying: bool = True  # else it keeps what the shared seed gave it


class Sitting:
    """Every method that reaches the worker may raise Stopped."""

    def __init__(self, rig: Rig, suite: Suite, survey: Survey, way: Way) -> None:
        self.rig, self.suite, self.survey, self.way = rig, suite, survey, way
        self.worker = Worker(rig.server, rig.limits)
        self.history: list[Case] = []
        self._holds: tuple[str | None, list[Copy]] = (None, [])  # the weights of the worker's model

    @cached_property
    def loaded(self) -> Message:
        fields = {"problem": self.suite.problem.to_json(), "candidate": self.suite.candidate}
        return self.worker.ask("load", calls=0, work_limit=self.rig.limits.work, **fields)[0]

    @cached_property
    def pairing(self) -> Pairing:
        assert self.way.init_source < self.loaded["init_sources"]
        built, _ = self.worker.ask("build", init_source=self.way.init_source)
        return Pairing(self.survey.inventory, Inventory.from_json(built))

    def ask_oracle(self, verb: str, case: Case, *blobs: Blob, **fields: Any) -> tuple[Message, list[Blob]]:
        randomised = self.pairing.changes(self.way.copying).randomised if case.probe == "weights" else []
        return self.rig.oracle.ask(verb, self.suite.problem, *blobs, case=case.id, randomised=randomised, **fields)

    def begin(self, case: Case) -> None:
        """A stateful model is built anew for each case, as the reference is. Any other lives on, and may go stale."""
        weights = (case.id if case.probe == "weights" else None, self._copies(case))
        if weights != self._holds or (self.survey.stateful and self.history):
            fields, (blob,) = self.ask_oracle("weights", case, copies=weights[1])
            self.worker.ask("rebuild", blob, **fields)
        self._holds = weights
        self.history.append(case)

    def _copies(self, case: Case) -> list[Copy]:
        pairing = self.pairing
        copies = pairing.copies() if self.way.copying else []
        if case.probe != "weights":
            return copies
        changes = pairing.changes(self.way.copying)
        return [copy for copy in copies if copy[0] not in changes.randomised] + changes.copies

    def call(self, case: Case, step: int, number: int) -> tuple[Message, list[Blob]]:
        """`number` varies what the candidate's own random generators draw."""
        inputs, (blob,) = self.ask_oracle("inputs", case, step=step)
        self.worker.ask("write", blob, buffers=str(step), tensors=inputs["tensors"])
        seed = zlib.crc32(f"{self.suite.problem.seed} {case.id} {number} {step}".encode())
        return self.worker.ask("call", calls=1, buffers=str(step), seed=seed, **inputs["call"])
