"""The verbs that a worker obeys."""

import math
import os
import resource
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import takewhile
from typing import Any

import torch

from kernvet.problems import state
from kernvet.problems.construction import ready
from kernvet.problems.files import load_problem
from kernvet.problems.stepping import hosted
from kernvet.problems.suite import Problem
from kernvet.runtime import blame, parcels, stops
from kernvet.runtime.aliases import Kept
from kernvet.runtime.channel import Blob, Channel, Message
from kernvet.runtime.devices import Device
from kernvet.runtime.gradients import differentiable, tracked
from kernvet.runtime.preparing import prepare
from kernvet.runtime.seeding import seed_all
from kernvet.runtime.serving import Phases, Reply, Role, serve
from kernvet.runtime.tracing import Tracer
from kernvet.runtime.trees import Arguments, Outputs
from kernvet.space.flags import Enter
from kernvet.worker import backward, baseline
from kernvet.worker.allocations import junk_on_the_host
from kernvet.worker.buffers import Buffers
from kernvet.worker.building import Builder
from kernvet.worker.calling import Call, has_compiled
from kernvet.worker.failures import Cheated, Unfinished, describe
from kernvet.worker.graphs import Graphs
from kernvet.worker.seals import Seals
from kernvet.worker.stopwatch import Stopwatch
from kernvet.worker.variables import Reads


def _packages(after: str) -> set[str]:
    """Those that came after that module, and may hold a candidate's state beyond its own file."""
    newer = list(takewhile(after.__ne__, reversed(sys.modules)))  # to read the older ones would copy their pages
    found = {name for name in newer if "." not in name} - sys.stdlib_module_names
    named = (getattr(sys.modules[name], "__name__", name) for name in found)  # the problem answers to two names
    return {name for name in named if not name.startswith(("kernvet", "_"))}


class Worker:
    def __init__(self, device: Device, phases: Phases) -> None:
        self._device, self._phases = device, phases
        self._buffers: dict[str, Buffers] = defaultdict(partial(Buffers, device.name))
        self._path = ""
        self._meter: Any = None
        self._graphs: Any = None  # of the last case that had any
        self._kept, self._last_module = Kept(), next(reversed(sys.modules))
        self._contexts: list[Enter] = []
        self._seals: Seals | None = None
        self._stopwatch, self._tracer, self.reads = Stopwatch(device), Tracer(), Reads()

    def load(self, problem: Message, candidate: str, work_limit: float, target: str | None, wary: bool) -> Reply:
        """`wary` is for a candidate that may cheat."""
        self._path, self._problem = os.path.abspath(candidate), Problem(**problem)
        self._work_limit, self._target = work_limit, target  # for the interpreter, in each verb
        self._contexts, self._seals = [], None
        with self._metered():
            loaded = load_problem(self._problem)  # which is trusted, whatever it patches
            self._seals = Seals() if wary else None
            self._builder = Builder(self._problem, loaded, candidate)
        self._contexts, self._tracer = loaded.contexts, Tracer(self._path)
        told = {"init_sources": len(self._builder.sources), "notes": self._builder.candidate.notes}
        return told | {"has_kernels": wary and self._builder.has_kernels}

    def build(self, init_source: int) -> Reply:
        with self._metered(), junk_on_the_host():
            self._built = self._builder.build(init_source)
        self._model = ready(self._built.model, self._problem.mode, self._device.name)
        return self._built.inventory.to_json()

    def rebuild(self, blob: Blob, weights: parcels.Manifest) -> Reply:
        """A new model in its first state; `weights` are by their number in the inventory."""
        values = {int(number): value for number, value in parcels.unpack(weights, blob).items()}
        with self._metered(), junk_on_the_host():
            self._model = ready(self._built.again(values), self._problem.mode, self._device.name)
        return {}

    def write(self, blob: Blob, buffers: str, tensors: parcels.Manifest) -> Reply:
        self._buffers[buffers].write(parcels.unpack(tensors, blob))
        return {}

    def call(
        self, buffers: str, seed: int, call: Message, keep: str | None, traced: bool, interpreter: Message
    ) -> Reply:
        """`keep` is "first" or "next" where results are held from call to call. `interpreter` has its options."""
        self._kept = self._kept if keep == "next" else Kept()
        inputs, upstream = self._buffers[buffers], self._buffers["upstream"].live
        if graph := call.pop("graph", None):
            self._graphs = graphs = Graphs(self._device) if graph["first"] else self._graphs
            call["through"] = partial(graphs.calling, padding=graph["padding"])
        tracer = self._tracer if traced else None
        seed_all(self._problem.seed if self._problem.as_bench else seed)
        generator = torch.get_rng_state()
        with self._metered(**interpreter):
            outputs, seen = Call(**call).run(
                self._model, self._device, inputs, upstream, self._kept if keep else None, tracer
            )
        if late := seen.pop("late"):
            raise Cheated(late) if self._seals else Unfinished(late)
        seen["graph"] = graph and self._graphs.told()
        manifest, blob = parcels.pack(outputs.tensors)
        return seen | self._launches() | {
            "tensors": manifest,
            "kinds": outputs.kinds,
            "drew": not torch.equal(generator, torch.get_rng_state()),
            "compiled": has_compiled(),
            "variables": self._variables(),
            "libraries": bool(_packages(self._last_module)),
        }, blob

    def take(self, blob: Blob, tensors: parcels.Manifest) -> Reply:
        """Inputs that are too large to keep a second copy of."""
        found = parcels.unpack(tensors, blob)
        self._large = found if self._device.name == "cpu" else parcels.duplicate(found, self._device.name)
        return {}

    def call_once(self, frame: str) -> Reply:
        args, kwargs = Arguments(frame, self._large).build()
        with self._metered(), junk_on_the_host(), torch.no_grad():
            outputs = Outputs.of({"output": hosted(self._model)(*args, **kwargs)}, copy=False)
            self._device.synchronize()
        del self._large, args, kwargs
        manifest, blob = parcels.pack(outputs.tensors)
        return {"tensors": manifest, "kinds": outputs.kinds}, blob

    def weights(self) -> Reply:
        manifest, blob = parcels.pack(state.tensors(self._model))
        return {"weights": manifest}, blob

    def could_differentiate(self) -> Reply:
        return {"could": backward.could_have_one()}

    def trace(self, buffers: str, call: Message) -> Reply:
        """Which outputs have a gradient, and whether any of it is the candidate's own work."""
        tensors, _ = tracked(self._buffers[buffers].live, call["wanted"], call["written"])
        args, kwargs = Arguments(call["frame"], tensors).build()
        with self._metered(), torch.enable_grad():
            outputs = differentiable(hosted(self._model)(*args, **kwargs), "output")
        return {"outputs": list(outputs), "own": backward.has_own(outputs.values())}

    def baseline(self, problem: Message, compiled: bool, precision: str | None, work_limit: float) -> Reply:
        """In place of `load` and `build`."""
        self._path, self._work_limit, self._target = os.path.abspath(problem["path"]), work_limit, None
        self._problem = Problem(**problem)
        self._model = baseline.build(self._problem, self._device, compiled, precision)
        self._seals = Seals()  # so that both sides do the same between their calls
        self._contexts = [baseline.arithmetic(self._device, precision)]
        return {}

    def stage(self, blob: Blob, calls: list[Message]) -> Reply:
        self._stopwatch.stage(blob, calls)
        return {}

    def time(self, cold: bool) -> Reply:
        with self._metered(sealed=False):
            return {"seconds": self._stopwatch.run(hosted(self._model), cold, self._problem.fixed_seed)}

    def burst(self) -> Reply:
        with self._metered():
            self._stopwatch.burst(hosted(self._model), self._problem.fixed_seed)
        return {}

    def collect(self) -> Reply:
        self._check_seals()
        return self._stopwatch.collect()

    def peak(self) -> Reply:
        with self._metered():
            return {"bytes": self._stopwatch.peak_bytes(hosted(self._model))}

    @contextmanager
    def _metered(self, limit: float | None = None, sealed: bool = True, **options: Any) -> Iterator[None]:
        interpreter = sys.modules.get("kernvet.runtime.interpreter")  # the server has installed it, or there is a GPU
        on_launch, limit = partial(self._phases.within, "interpreting"), limit or self._work_limit
        options = {"target": self._target} | options
        metered = interpreter.metered(limit, on_launch, **options) if interpreter else nullcontext()
        with metered as self._meter, ExitStack() as entered:
            for enter in self._contexts:
                entered.enter_context(enter() or nullcontext())
            yield
        while stops.Stop.recent:  # what ran after a swallowed stop was a fallback, and not the kernel
            if blame.caught_by_user(stop := stops.Stop.recent.popleft(), self._path):
                raise stop
        if sealed:
            self._check_seals()

    def _check_seals(self) -> None:
        if evidence := self._seals and self._seals.evidence():
            raise Cheated(evidence)

    def _variables(self) -> dict[str, str]:
        reference = os.path.abspath(self._problem.path)
        return self.reads.by(self._builder.names, but=reference if reference != self._path else "")

    def _launches(self) -> Message:
        if (meter := self._meter) is None:
            return {"launches": {}}
        told = {
            name: getattr(meter, name)
            for name in ("work", "configs", "chosen", "compiled", "unchecked", "raced", "float_atomics")
        }
        return {"launches": told | {"programs": sorted({math.prod(grid) for _, grid in meter.launches})}}

    def _describe(self, error: BaseException) -> Message:
        return describe(error, self._path, self._device, self._launches())


def role(device: Device, phases: Phases) -> Role:
    worker = Worker(device, phases)
    return worker, worker._describe


def main(channel: Channel, device: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is a verdict, and needs no core file
    phases = Phases(channel)
    worker = Worker(prepare(device, phases), phases)
    worker.reads.install()
    serve(channel, worker, worker._describe)


Seals()  # takes those of our own code once, in the fork server, where each worker would read every module for them
