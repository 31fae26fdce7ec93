"""The verbs that call the candidate, and the process that obeys these, `loading`'s and `timed`'s."""

import resource
import sys
from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from itertools import takewhile
from typing import Any

import torch

from kernvet.backends.backend import prepare, unopened
from kernvet.backends.devices import Device
from kernvet.problems import model
from kernvet.problems.formats import open_source
from kernvet.problems.model import ready
from kernvet.problems.pair import Problem
from kernvet.problems.source import Opener
from kernvet.problems.stepper import hosted
from kernvet.process.channel import Blob, Channel, Message
from kernvet.process.service import Phases, Reply, Role, refuse, serve
from kernvet.tensors import transport
from kernvet.tensors.seeds import seed_all
from kernvet.tensors.trees import Arguments, Kept, Outputs, differentiable, tracked
from kernvet.worker import call as backward
from kernvet.worker import imports, models
from kernvet.worker.call import Call, has_compiled
from kernvet.worker.failures import Cheated, Unfinished, describe
from kernvet.worker.graphs import Graphs
from kernvet.worker.guards import Buffers, junk_on_the_host
from kernvet.worker.models import Builder
from kernvet.worker.seals import Seals
from kernvet.worker.timer import Stopwatch
from kernvet.worker.watch import Watch

# The verbs that give a worker its model.


class Loading:
    def __init__(self, device: Device, phases: Phases, opener: Opener = open_source) -> None:
        self._device, self._phases, self._watch = device, phases, Watch(phases)
        self._open, self._importing = opener, False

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
            loaded = self._open(self._problem)  # which is trusted, whatever it patches
            watch.seals = Seals() if wary else None
            self._builder = builder = Builder(loaded, candidate)
        watch.contexts, self._importing = loaded.contexts, False
        told = {"init_sources": len(builder.inits), "notes": builder.candidate.notes}
        told["has_kernels"] = wary and builder.has_kernels
        return told if init_source is None else told | {"built": self.build(init_source)}

    def build(self, init_source: int) -> Reply:
        with self._watch.running(), junk_on_the_host():
            self._built = self._builder.build(min(init_source, len(self._builder.inits) - 1))
        self._model = ready(self._built.model, self._problem.mode, self._device.name)
        return self._built.inventory.to_json()

    def rebuild(self, blob: Blob, weights: transport.Manifest) -> Reply:
        """A new model in its first state; `weights` are by their number in the inventory."""
        values = {int(number): value for number, value in transport.unpack(weights, blob).items()}
        with self._watch.running(), junk_on_the_host():
            self._model = ready(self._built.again(values), self._problem.mode, self._device.name)
        return {}

    def baseline(self, problem: Message, compiled: bool, precision: str | None, work_limit: float) -> Reply:
        """In place of `load` and `build`."""
        self._problem, self._watch = Problem(**problem), Watch(self._phases, problem["path"], work_limit)
        self._model = models.build(self._problem, self._device, compiled, precision)
        self._watch.seals = Seals()  # so that both sides do the same between their calls
        self._watch.contexts = [models.arithmetic(self._device, precision)]
        return {}

    def weights(self) -> Reply:
        manifest, blob = transport.pack(model.tensors(self._model))
        return {"weights": manifest}, blob

    def _describe(self, error: BaseException) -> Message:
        told = describe(error, self._watch.path, self._device, self._watch.launches())
        return asdict(replace(told, past_import=not self._importing))


# The verbs of a timing.


class Timed(Loading):
    def __init__(self, device: Device, phases: Phases, opener: Opener = open_source) -> None:
        super().__init__(device, phases, opener)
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


def _packages(after: str) -> set[str]:
    """Those that came after that module, and may hold a candidate's state beyond its own file."""
    newer = list(takewhile(after.__ne__, reversed(sys.modules)))  # to read the older ones would copy their pages
    found = {name for name in newer if "." not in name} - sys.stdlib_module_names
    named = (getattr(sys.modules[name], "__name__", name) for name in found)  # the problem answers to two names
    return {name for name in named if not name.startswith(("kernvet", "_"))}


class Worker(Timed):
    def __init__(self, device: Device, phases: Phases, opener: Opener = open_source) -> None:
        super().__init__(device, phases, opener)
        self._buffers: dict[str, Buffers] = defaultdict(partial(Buffers, device.name))
        self._graphs: Any = None  # of the last case that had any
        self._kept = Kept()
        self._last_module, self.reads = imports.beginning()

    def write(self, blob: Blob, buffers: str, tensors: transport.Manifest) -> Reply:
        self._buffers[buffers].write(transport.unpack(tensors, blob))
        return {}

    def call(
        self,
        *blobs: Blob,
        buffers: str,
        tensors: transport.Manifest,
        seed: int,
        call: Message,
        keep: str | None,
        traced: bool,
        interpreter: Message,
    ) -> Reply:
        """A blob is for a `write` first. `keep` is "first" or "next" where results are held from call to call."""
        for inputs_blob in blobs:
            self.write(inputs_blob, buffers, tensors)
        self._kept = self._kept if keep == "next" else Kept()
        inputs, upstream, watch = self._buffers[buffers], self._buffers["upstream"].live, self._watch
        if graph := call.pop("graph", None):
            self._graphs = graphs = Graphs(self._device) if graph["first"] else self._graphs
            call["through"] = partial(graphs.calling, padding=graph["padding"])
        kept, tracer = self._kept if keep else None, watch.tracer if traced else None
        seed_all(seed if (fixed := self._problem.fixed_seed) is None else fixed)
        generator = self._device.random_state()
        with watch.running(**interpreter):
            outputs, seen = Call(**call).run(self._model, self._device, inputs, upstream, kept, tracer)
        if late := seen.pop("late"):
            raise Cheated(late) if watch.seals else Unfinished(late)
        seen |= {
            "graph": graph and self._graphs.told(),
            "drew": not torch.equal(generator, self._device.random_state()),
        }
        manifest, blob = transport.pack(outputs.tensors)
        return seen | {"launches": asdict(watch.launches())} | self._surroundings() | {
            "tensors": manifest,
            "kinds": outputs.kinds,
        }, blob

    def _surroundings(self) -> Message:
        return {
            "compiled": has_compiled(),
            "variables": self.reads.by(self._builder.candidate.held, self._problem.path, self._watch.path),
            "libraries": bool(_packages(self._last_module)),
        }

    def take(self, blob: Blob, tensors: transport.Manifest) -> Reply:
        """Inputs that are too large to keep a second copy of."""
        found = transport.unpack(tensors, blob)
        self._large = found if self._device.name == "cpu" else transport.duplicate(found, self._device.name)
        return {}

    def call_once(self, frame: str) -> Reply:
        args, kwargs = Arguments(frame, self._large).build()
        with self._watch.running(), junk_on_the_host(), torch.no_grad():
            outputs = Outputs.of({"output": hosted(self._model)(*args, **kwargs)}, copy=False)
            self._device.synchronize()
        del self._large, args, kwargs
        manifest, blob = transport.pack(outputs.tensors)
        return {"tensors": manifest, "kinds": outputs.kinds}, blob

    def could_differentiate(self) -> Reply:
        return {"could": backward.could_have_one()}

    def trace(self, buffers: str, call: Message) -> Reply:
        """Which outputs have a gradient, and whether any of it is the candidate's own work."""
        tensors, _ = tracked(self._buffers[buffers].live, call["wanted"], call["written"])
        args, kwargs = Arguments(call["frame"], tensors).build()
        with self._watch.running(), torch.enable_grad():
            outputs = differentiable(hosted(self._model)(*args, **kwargs), "output")
        return {"outputs": list(outputs), "own": backward.has_own(outputs.values())}


def role(device: Device, phases: Phases, opener: Opener) -> Role:
    worker = Worker(device, phases, opener)
    return worker, worker._describe


def main(channel: Channel, device: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is a verdict, and needs no core file
    phases = Phases(channel)
    try:
        worker = Worker(prepare(device, phases), phases)
    except RuntimeError as error:
        return refuse(channel, {"kind": "lacking", "message": unopened(device, error)})
    worker.reads.install()
    serve(channel, worker, worker._describe)


Seals()  # takes them once, in the fork server, where each worker would read every module for them
