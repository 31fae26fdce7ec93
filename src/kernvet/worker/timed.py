"""The verbs of a timing."""

from kernvet.problems.stepping import hosted
from kernvet.runtime.channel import Blob, Message
from kernvet.runtime.devices import Device
from kernvet.runtime.serving import Phases, Reply
from kernvet.worker.loading import Loading
from kernvet.worker.stopwatch import Stopwatch


class Timed(Loading):
    def __init__(self, device: Device, phases: Phases) -> None:
        super().__init__(device, phases)
        self._stopwatch = Stopwatch(device)

    def stage(self, blob: Blob, calls: list[Message]) -> Reply:
        self._stopwatch.stage(blob, calls)
        return {}

    def time(self, cold: bool) -> Reply:
        with self._watch.running(sealed=False):
            return {"seconds": self._stopwatch.run(hosted(self._model), cold, self._problem.fixed_seed)}

    def burst(self) -> Reply:
        with self._watch.running():
            self._stopwatch.burst(hosted(self._model), self._problem.fixed_seed)
        return {}

    def collect(self) -> Reply:
        self._watch.check_seals()
        return self._stopwatch.collect()

    def peak(self) -> Reply:
        with self._watch.running():
            return {"bytes": self._stopwatch.peak_bytes(hosted(self._model))}
