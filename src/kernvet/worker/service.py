"""A worker's process: a handler for each request."""

import resource
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import torch

from kernvet.backends import cuda, origins
from kernvet.backends.attempts import Run
from kernvet.backends.backend import prepare, unopened
from kernvet.backends.blanks import Blanks
from kernvet.backends.devices import Device
from kernvet.core.aborts import NotEmulated
from kernvet.core.protocol import Packed, Report, Returned, Visited
from kernvet.core.stop import Cause, Stop, StopKind
from kernvet.numerics.shadow import hide_from_compiler
from kernvet.problems import model
from kernvet.problems.formats import open_source
from kernvet.problems.model import ready
from kernvet.problems.source import Opener
from kernvet.problems.stepper import hosted
from kernvet.problems.weights import Inventory
from kernvet.process import blame
from kernvet.process.channel import Channel
from kernvet.process.service import Phases, Service, handlers, refuse, reporting_reads, serve
from kernvet.tensors import transport
from kernvet.tensors.state import seed_all
from kernvet.tensors.trees import Arguments, Kept, differentiable, tracked
from kernvet.worker import call, imports, models, requests, visit
from kernvet.worker.graphs import Graphs
from kernvet.worker.guards import Buffers, WeightGuards, junk_on_the_host
from kernvet.worker.large import Large
from kernvet.worker.models import Builder
from kernvet.worker.sample import Sample
from kernvet.worker.seals import Seals
from kernvet.worker.timer import Stopwatch
from kernvet.worker.watch import Cheated, Unfinished, Watch, describe


class Worker:
    def __init__(self, device: Device, phases: Phases, opener: Opener = open_source) -> None:
        self._device, self._phases, self._watch = device, phases, Watch(phases)
        self._open, self._importing = opener, False
        self._buffers: dict[str, Buffers] = defaultdict(partial(Buffers, device.name))
        self._blanks: Blanks | None = None  # of a visit
        self._graphs: Any = None  # of the last case that had any
        self._kept, self._stopwatch, self._sample = Kept(), Stopwatch(device), Sample()
        self._large, self._bands, self._banded = Large(device), WeightGuards(), False
        self._first_extensions: int | None = None
        self._last_module, self.reads = imports.beginning()

    def load(self, request: requests.Load) -> requests.Loaded:
        first, self._problem, self._importing = not self._watch.path, request.problem, True
        self._watch = watch = Watch(
            self._phases, request.candidate, request.work_limit, request.target, not request.timed
        )
        self._banded = not request.timed
        self._blanks = Blanks(self._device.name) if request.blank else None
        with watch.running(Run.SETUP), self._blanks or nullcontext():
            self._source = loaded = self._open(self._problem)  # which is trusted, whatever it patches
            if request.wary:
                watch.distrust(thorough=first)
            self._builder = builder = Builder(loaded, request.candidate)
        watch.contexts, self._importing = loaded.contexts, False
        told = requests.Loaded(len(builder.inits), builder.candidate.notes, request.wary and builder.has_kernels)
        if request.init_source is None:
            return told
        return replace(told, built=self.build(requests.Build(request.init_source)))

    def build(self, request: requests.Build) -> Inventory:
        with self._watch.running(Run.SETUP), junk_on_the_host():
            self._built = self._builder.build(min(request.init_source, len(self._builder.inits) - 1))
        self._model = ready(self._built.model, self._problem.mode, self._device.name)
        self._bands = WeightGuards(self._model if self._banded else None)
        return self._built.inventory

    def rebuild(self, request: requests.Rebuild) -> None:
        given, early = transport.unpack(request.weights), [link.theirs.weight for link in request.links if link.early]
        values = {link.theirs.weight: self._built.tensors[link.theirs.weight].clone() for link in request.links}
        for at, link in enumerate(request.links):
            model.write_part(values[link.theirs.weight], link.theirs, given[str(at)])
        with self._watch.running(Run.SETUP), junk_on_the_host():
            self._model = ready(
                self._built.again(values, early),
                request.form.mode or self._problem.mode,
                self._device.name,
                request.form.dtype,
            )
        self._bands = WeightGuards(self._model if self._banded else None)

    def load_baseline(self, request: requests.LoadBaseline) -> None:
        self._problem, self._watch = request.problem, Watch(self._phases, request.problem.path, request.work_limit)
        self._model, self._source = None, self._open(self._problem)
        self._model = models.build(self._source, self._device, request.compiled)
        self._watch.seals = Seals()  # so that both sides do the same between their calls
        self._watch.contexts = [partial(models.arithmetic, self._device, request.precision)]

    def read_weights(self, request: requests.ReadWeights) -> Packed:
        return transport.pack(model.tensors(self._model))

    def write(self, request: requests.Write) -> None:
        self._buffers[request.buffers].write(transport.unpack(request.tensors))

    def call(self, request: requests.Call) -> Report:
        if request.tensors is not None:
            self.write(requests.Write(request.buffers, request.tensors))
        self._kept = self._kept if request.keep == "next" else Kept()
        watch, made = self._watch, call.Call(request)
        if capture := request.invocation.capture:
            self._graphs = Graphs(self._device) if capture.first else self._graphs
            made.through = partial(self._graphs.calling, padding=capture.padding)
        inputs, upstream = self._buffers[request.buffers], self._buffers["upstream"].live
        kept, tracer = self._kept if request.keep else None, watch.tracer if request.traced else None
        if (seed := request.seed if (fixed := self._problem.fixed_seed) is None else fixed) is not None:
            seed_all(seed)
        generator = self._device.random_state()
        with watch.running(Run.GIVEN if request.given else Run.OTHER, request.emulation):
            outputs, conduct = made.run(self._model, self._device, inputs, upstream, kept, tracer)
        if made.late:
            raise (Cheated if watch.seals and made.late.deliberate else Unfinished)(made.late.message)
        outputs = self._sample.add(outputs) if request.sampled else outputs
        return Report(
            Returned(transport.pack(outputs.tensors), outputs.kinds),
            replace(conduct, breached=[*conduct.breached, *(self._bands.breached() if request.guarded else ())]),
            watch.launches(),
            made.trace,
            self._graphs.replays() if capture else None,
            drew=not torch.equal(generator, self._device.random_state()),
            compiled=call.has_compiled() or self._has_rebuilt(),
            libraries=bool(_packages(self._last_module)),
            variables=self.reads.by(self._builder.candidate.held, self._problem.path, watch.path),
        )

    def begin_sample(self, request: requests.BeginSample) -> None:
        self._sample = Sample(request.names, request.window)

    def end_sample(self, request: requests.EndSample) -> Packed:
        sample, self._sample = self._sample, Sample()
        return transport.pack(sample.stacked())

    def _has_rebuilt(self) -> bool:
        """Whether nvcc has had to run again for another loading, as it must for sources that embed a size."""
        built = len({module.__file__ for module in origins.extensions})
        self._first_extensions = self._first_extensions or built
        return self._device.kind != "cpu" and built > self._first_extensions

    def take(self, request: requests.Take) -> str:
        self._watch.check_seals()  # a mode that the last call left would see the values before the clock has started
        return self._large.take(request, self._source)

    def call_once(self, request: requests.CallOnce) -> Report:
        generator = self._device.random_state()
        with self._watch.running(Run.GIVEN):
            conduct = self._large.call(hosted(self._model))
        returned, drew = self._large.outputs(), not torch.equal(generator, self._device.random_state())
        self._large.release()
        return Report(returned, conduct, self._watch.launches(), drew=drew)

    def hand_over(self, request: requests.HandOver) -> Returned:
        return self._large.outputs()

    def release(self, request: requests.Release) -> None:
        self._large.release()

    def visit(self, request: requests.Visit) -> Visited:
        self._blanks = blanks = self._blanks or Blanks(self._device.name)
        if request.sampled and not all(map(cuda.is_emulated, origins.extensions)):
            raise NotEmulated("an extension would touch all of its memory")
        if request.periods is None:
            with self._watch.running(Run.SETUP), blanks:
                made = self._builder.constructor(min(request.init_source, len(self._builder.inits) - 1))()
                self._model = ready(made, self._problem.mode, self._device.name)
            blanks.settle()
        periods = transport.unpack(request.periods) if request.periods else {}
        with self._watch.running(Run.GIVEN if request.given else Run.OTHER, request.emulation):
            return visit.call(blanks, hosted(self._model), request.inputs, periods)

    def find_backward(self, request: requests.FindBackward) -> bool:
        return call.could_have_one()

    def differentiate(self, request: requests.Differentiate) -> requests.Differentiable:
        made = request.invocation
        wanted = made.gradients.inputs if made.gradients else {}
        tensors, _ = tracked(self._buffers[request.buffers].live, wanted, made.effects)
        args, kwargs = Arguments(made.frame, tensors).build()
        with self._watch.running(), torch.enable_grad():
            outputs = differentiable(hosted(self._model)(*args, **kwargs), "output")
        return requests.Differentiable(list(outputs), call.has_own(outputs.values()))

    def prepare(self, request: requests.Prepare) -> None:
        self._stopwatch.stage(request.calls, request.core)

    def time(self, request: requests.Time) -> Sequence[float]:
        timed, seed = hosted(self._model), self._problem.fixed_seed
        with self._watch.running(sealed=False):
            if request.large:
                return self._stopwatch.run_large(timed, self._large, request.cold, seed)
            return self._stopwatch.run(timed, request.cold, seed)

    def burst(self, request: requests.Burst) -> None:
        with self._watch.running():
            self._stopwatch.burst(hosted(self._model), self._problem.fixed_seed)

    def collect(self, request: requests.Collect) -> requests.Collected:
        self._watch.check_seals()
        if request.places is not None:
            return self._stopwatch.collect_large(self._large, request.places)
        return self._stopwatch.collect()

    def measure_peak(self, request: requests.MeasurePeak) -> int | None:
        with self._watch.running():
            return self._stopwatch.peak_bytes(hosted(self._model), self._large if request.large else None)

    def stop_of(self, error: BaseException) -> Stop:
        stop = describe(error, self._watch.path, self._device, self._watch.launches())
        if self._blanks:
            causes = [Cause.MISLED] * self._blanks.misled + [Cause.HEAVY] * self._blanks.is_heavy
            stop = replace(stop, causes=(*stop.causes, *causes))
        return replace(stop, line=blame.line(error), past_import=not self._importing)


def _packages(after: str) -> set[str]:
    """Those that came after that module, and may hold a candidate's state beyond its own file."""
    newer = list(takewhile(after.__ne__, reversed(sys.modules)))  # to read the older ones would copy their pages
    found = {name for name in newer if "." not in name} - sys.stdlib_module_names
    named = (getattr(sys.modules[name], "__name__", name) for name in found)  # the problem answers to two names
    return {name for name in named if not name.startswith(("kernvet", "_"))}


def service(device: Device, phases: Phases, opener: Opener) -> Service:
    worker = Worker(device, phases, opener)
    return Service(worker, worker.stop_of)


def unusable(device: str, error: RuntimeError) -> Stop:
    return Stop(StopKind.LACKING, unopened(device, error))


def main(channel: Channel, device: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is a verdict, and needs no core file
    phases = Phases(channel)
    try:
        worker = Worker(prepare(device, phases), phases)
    except RuntimeError as error:
        return refuse(channel, unusable(device, error))
    hide_from_compiler(reporting_reads(channel))
    worker.reads.install()
    serve(channel, Service(worker, worker.stop_of))


handlers(Worker)
Seals()  # once, in the fork server, where each worker would read every module for them
