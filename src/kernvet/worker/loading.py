"""The verbs that give a worker its model."""

from kernvet.problems import state
from kernvet.problems.construction import ready
from kernvet.problems.files import load_problem
from kernvet.problems.pair import Problem
from kernvet.runtime import parcels
from kernvet.runtime.channel import Blob, Message
from kernvet.runtime.devices import Device
from kernvet.runtime.serving import Phases, Reply
from kernvet.worker import baseline
from kernvet.worker.allocations import junk_on_the_host
from kernvet.worker.building import Builder
from kernvet.worker.failures import describe
from kernvet.worker.seals import Seals
from kernvet.worker.watch import Watch


class Loading:
    def __init__(self, device: Device, phases: Phases) -> None:
        self._device, self._phases, self._watch = device, phases, Watch(phases)
        self._importing = False

    def load(
        self,
        problem: Message,
        candidate: str,
        work_limit: float,
        target: str | None,
        wary: bool,
        init_source: int | None = None,
    ) -> Reply:
        """`wary` is for a candidate that may cheat. With an `init_source`, it goes on to `build`."""
        self._problem, self._importing = Problem(**problem), True
        self._watch = watch = Watch(self._phases, candidate, work_limit, target)
        with watch.running():
            loaded = load_problem(self._problem)  # which is trusted, whatever it patches
            watch.seals = Seals() if wary else None
            self._builder = builder = Builder(self._problem, loaded, candidate)
        watch.contexts, self._importing = loaded.contexts, False
        told = {"init_sources": len(builder.sources), "notes": builder.candidate.notes}
        told["has_kernels"] = wary and builder.has_kernels
        return told if init_source is None else told | {"built": self.build(init_source)}

    def build(self, init_source: int) -> Reply:
        with self._watch.running(), junk_on_the_host():
            self._built = self._builder.build(min(init_source, len(self._builder.sources) - 1))
        self._model = ready(self._built.model, self._problem.mode, self._device.name)
        return self._built.inventory.to_json()

    def rebuild(self, blob: Blob, weights: parcels.Manifest) -> Reply:
        """A new model in its first state; `weights` are by their number in the inventory."""
        values = {int(number): value for number, value in parcels.unpack(weights, blob).items()}
        with self._watch.running(), junk_on_the_host():
            self._model = ready(self._built.again(values), self._problem.mode, self._device.name)
        return {}

    def baseline(self, problem: Message, compiled: bool, precision: str | None, work_limit: float) -> Reply:
        """In place of `load` and `build`."""
        self._problem, self._watch = Problem(**problem), Watch(self._phases, problem["path"], work_limit)
        self._model = baseline.build(self._problem, self._device, compiled, precision)
        self._watch.seals = Seals()  # so that both sides do the same between their calls
        self._watch.contexts = [baseline.arithmetic(self._device, precision)]
        return {}

    def weights(self) -> Reply:
        manifest, blob = parcels.pack(state.tensors(self._model))
        return {"weights": manifest}, blob

    def _describe(self, error: BaseException) -> Message:
        told = describe(error, self._watch.path, self._device, self._watch.launches())
        return told | {"past_import": not self._importing}
