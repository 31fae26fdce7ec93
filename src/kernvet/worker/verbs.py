"""The verbs that call the candidate, and the process that obeys these, `loading`'s and `timed`'s."""

import resource
import sys
from collections import defaultdict
from functools import partial
from itertools import takewhile
from typing import Any

import torch

from kernvet.problems.stepping import hosted
from kernvet.runtime import parcels
from kernvet.runtime.aliases import Kept
from kernvet.runtime.channel import Blob, Channel, Message
from kernvet.runtime.devices import Device
from kernvet.runtime.gradients import differentiable, tracked
from kernvet.runtime.preparing import prepare, unopened
from kernvet.runtime.seeding import seed_all
from kernvet.runtime.serving import Phases, Reply, Role, refuse, serve
from kernvet.runtime.trees import Arguments, Outputs
from kernvet.worker import backward, stocking
from kernvet.worker.allocations import junk_on_the_host
from kernvet.worker.buffers import Buffers
from kernvet.worker.calling import Call, has_compiled
from kernvet.worker.failures import Cheated, Unfinished
from kernvet.worker.graphs import Graphs
from kernvet.worker.seals import Seals
from kernvet.worker.timed import Timed


def _packages(after: str) -> set[str]:
    """Those that came after that module, and may hold a candidate's state beyond its own file."""
    newer = list(takewhile(after.__ne__, reversed(sys.modules)))  # to read the older ones would copy their pages
    found = {name for name in newer if "." not in name} - sys.stdlib_module_names
    named = (getattr(sys.modules[name], "__name__", name) for name in found)  # the problem answers to two names
    return {name for name in named if not name.startswith(("kernvet", "_"))}


class Worker(Timed):
    def __init__(self, device: Device, phases: Phases) -> None:
        super().__init__(device, phases)
        self._buffers: dict[str, Buffers] = defaultdict(partial(Buffers, device.name))
        self._graphs: Any = None  # of the last case that had any
        self._kept = Kept()
        self._last_module, self.reads = stocking.beginning()

    def write(self, blob: Blob, buffers: str, tensors: parcels.Manifest) -> Reply:
        self._buffers[buffers].write(parcels.unpack(tensors, blob))
        return {}

    def call(
        self,
        *blobs: Blob,
        buffers: str,
        tensors: parcels.Manifest,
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
        manifest, blob = parcels.pack(outputs.tensors)
        return seen | watch.launches() | self._surroundings() | {"tensors": manifest, "kinds": outputs.kinds}, blob

    def _surroundings(self) -> Message:
        return {
            "compiled": has_compiled(),
            "variables": self.reads.by(self._builder.names, self._problem.path, self._watch.path),
            "libraries": bool(_packages(self._last_module)),
        }

    def take(self, blob: Blob, tensors: parcels.Manifest) -> Reply:
        """Inputs that are too large to keep a second copy of."""
        found = parcels.unpack(tensors, blob)
        self._large = found if self._device.name == "cpu" else parcels.duplicate(found, self._device.name)
        return {}

    def call_once(self, frame: str) -> Reply:
        args, kwargs = Arguments(frame, self._large).build()
        with self._watch.running(), junk_on_the_host(), torch.no_grad():
            outputs = Outputs.of({"output": hosted(self._model)(*args, **kwargs)}, copy=False)
            self._device.synchronize()
        del self._large, args, kwargs
        manifest, blob = parcels.pack(outputs.tensors)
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


def role(device: Device, phases: Phases) -> Role:
    worker = Worker(device, phases)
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
