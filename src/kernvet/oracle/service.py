"""The oracle's process: a handler for each request."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from kernvet.backends.backend import prepare, unopened
from kernvet.backends.devices import Cuda, Device
from kernvet.contracts.comparison import Comparison
from kernvet.core.case import FULL, Case
from kernvet.core.codec import Garbled
from kernvet.core.protocol import Blanks, Gradients, Inputs, Invocation, Packed, Returned
from kernvet.core.result import Code
from kernvet.numerics.shadow import hide_from_compiler
from kernvet.oracle import failures, requests, store, timing, tolerance
from kernvet.oracle.audit.steps import Auditor
from kernvet.oracle.backward import Backward, wanted_inputs
from kernvet.oracle.bundle import Bundle
from kernvet.oracle.requests import Blame, CaseRef, Failure, Fit, Sizes, Staging, Survey
from kernvet.oracle.sizes.axes import enlarged
from kernvet.oracle.sizes.cost import Held
from kernvet.oracle.sizes.reduction import AS_GIVEN
from kernvet.oracle.staged import Unaffordable, Unusable
from kernvet.oracle.store import Store
from kernvet.problems.formats import open_source
from kernvet.problems.model import read_part
from kernvet.problems.source import Opener
from kernvet.problems.weights import Inventory
from kernvet.process.channel import Channel
from kernvet.process.service import Phases, Service, handlers, refuse, reporting_reads, serve
from kernvet.records.format import version_of
from kernvet.tensors import transport
from kernvet.tensors.trees import Arguments, Outputs


class Oracle(Auditor):
    def __init__(self, device: Device, opener: Opener) -> None:
        self._device, self.store = device, Store(device, opener)

    def open(self, request: requests.Open) -> requests.Opened:
        versions = {"torch": torch.__version__, "triton": version_of("triton")}
        platform = {"device": self._device.label(), **{name: str(found) for name, found in versions.items() if found}}
        return requests.Opened(platform, self._device.tested, self.store.budget(request.problem).reduction.given)

    def identify(self, request: requests.Identify) -> requests.Hardware:
        return requests.Hardware(self._device.kind, architecture(self._device))

    def read_flags(self, request: requests.ReadFlags) -> Mapping[str, str | None]:
        with failures.as_written():
            return self.store.source(request.problem).environment

    def describe(self, request: requests.Describe) -> requests.Description:
        source = self.store.source(request.problem)
        return requests.Description(source.config, source.notes, source.unchecked)

    def inspect(self, request: requests.Inspect) -> Survey:
        cases = self.store.resized(request.problem, Case.parse(request.case))
        reference = cases.reference
        return Survey(
            reference.built.inventory,
            stateful=reference.stateful,
            states=reference.states,
            stepped=reference.stepped,
            has_modes=reference.has_modes,
            random=cases.random,
            redraws=reference.traits.redraws,
            shares_weights=reference.traits.shares_weights,
            marked=reference.marked,
        )

    def reduce(self, request: requests.Reduce) -> Fit:
        budget = self.store.budget(request.problem)
        sizes = budget.sizes() if request.sizes is None else dict(request.sizes)
        sizes = sizes if request.share is None else budget.share_of(sizes, request.share)
        held = cost.held if (cost := budget.reduction.cost(sizes)) else Held()
        return Fit(sizes, budget.work(sizes) / AS_GIVEN, budget.affords(sizes), held.inputs + held.outputs)

    def cut_batch(self, request: requests.CutBatch) -> Sequence[Sizes]:
        return self.store.budget(request.problem).batch_cuts()

    def inspect_whole(self, request: requests.InspectWhole) -> Inventory:
        """The reference runs first, so that a card which is too small for it is not held against the candidate."""
        if not self.store.budget(request.problem).reaches(request.host_bytes, confirming=request.confirming):
            raise Unaffordable("the given size is too large for this device, or has no batch to judge it by")
        (whole := self.store.whole(request.problem)).answered(0)
        return whole.built.inventory

    def stage_whole(self, request: requests.StageWhole) -> requests.StagedWhole:
        drawn = (whole := self.store.whole(request.problem)).draw(request.draw)
        tensors = transport.pack(drawn.arguments.tensors) if request.sent or not drawn.mark else None
        if tensors:
            tensors.blob.sealed()  # both sides of a timing read it
        return requests.StagedWhole(
            Invocation(drawn.arguments.frame, effects=whole.effects), drawn.mark, tensors, whole.varied(request.draw)
        )

    def stage_blanks(self, request: requests.StageBlanks) -> Blanks:
        return self.store.blanks(request.problem)

    def enlarge(self, request: requests.Enlarge) -> Sizes:
        axes = self.store.cases(request.problem).sizing.axes
        return enlarged(axes, request.sizes, lambda sizes: self.store.elements(request.problem.at(sizes)))

    def stage_period(self, request: requests.StagePeriod) -> requests.StagedPeriod:
        period = self.store.period(request.problem, request.sizes)
        few, many = dict.fromkeys(period.names, period.items), dict.fromkeys(period.names, period.batch)
        return requests.StagedPeriod(period.blanks, transport.pack(period.tensors), few, many)

    def compare_samples(self, request: requests.CompareSamples) -> Comparison:
        period, rule = self.store.period(request.problem, request.sizes), request.rule
        samples, kinds = transport.unpack(request.samples.tensors), request.samples.kinds
        return period.judge(samples, kinds, precision=rule.precision, tolerances=rule.tolerances, diagnose=False)

    def make_plan(self, request: requests.MakePlan) -> requests.Plan:
        return self.store.plan(request.problem, request.probe)

    def stage(self, request: requests.Stage) -> Staging:
        staged = self.store.staged(request.ref)
        runner = staged.runner
        before = [_inputs(Invocation(call.frame), call) for call in staged.before]
        calls = [_inputs(staged.invocation(step), call) for step, call in enumerate(staged.calls)]
        upstream = transport.pack(runner.upstream) if isinstance(runner, Backward) else None
        seeds = [runner.seed_of(step) for step in range(len(calls))] if staged.made.grounds.sampled else []
        return Staging(staged.label, staged.serial, before, calls, upstream, staged.form, seeds)

    def copy_weights(self, request: requests.CopyWeights) -> Packed:
        if Case.parse(request.ref.case).probe == FULL.probe:
            weights = dict(enumerate(self.store.whole(request.ref.problem).weights))
        else:
            runner = self.store.staged(request.ref).runner
            weights = {**dict(enumerate(runner.reference.weights)), **runner.weights}
        parts = (read_part(weights[link.ours.weight], link.ours, link.transposed) for link in request.links)
        return transport.pack({str(at): part for at, part in enumerate(parts)})

    def list_steps(self, request: requests.ListSteps) -> Sequence[tuple[int, str]]:
        return store.sequence(self.store.staged(request.ref))

    def stage_trace(self, request: requests.StageTrace) -> Inputs:
        cases = self.store.resized(request.ref.problem, Case.parse(request.ref.case))
        first, wanted = cases.reference.draw(0), Gradients(dict.fromkeys(wanted_inputs(cases.reference), ""), {})
        return _inputs(Invocation(first.frame, effects=cases.own.runner.effects[0], gradients=wanted), first)

    def compare(self, request: requests.Compare) -> Comparison | None:
        staged, actual = self.store.staged(request.ref), Outputs({}, {})
        if request.serial != staged.serial:
            return None
        for report in request.reports:
            actual |= _outputs(report.returned, staged.made.own)
        return staged.judge(actual, request.reports, request.rule)

    def plan_sample(self, request: requests.PlanSample) -> requests.SamplePlan:
        return self.store.staged(request.ref).made.random.samples.plan(request.thorough)

    def compare_distribution(self, request: requests.CompareDistribution) -> Comparison:
        if (staged := self.store.staged(request.ref)).serial != request.serial:
            raise Unusable("the problem drew other inputs when the case was made again")
        return staged.made.random.samples.judge(transport.unpack(request.sample), request.calls, request.rule.precision)

    def compare_values(self, request: requests.CompareValues) -> Comparison:
        """A timing's draw is used once, so nothing of it is kept."""
        ref, rule, case = request.ref, request.rule, Case.parse(request.ref.case)
        if case.probe == FULL.probe:
            answered = (whole := self.store.whole(ref.problem)).answered(int(case.name))
            return whole.judge(answered, _outputs(request.returned, answered.own), request.changed, rule)
        given = case.probe == "given"
        made = self.store.cases(ref.problem).given(int(case.name)) if given else self.store.staged(ref).made
        return made.judge(_outputs(request.returned, made.own), rule.precision, rule.tolerances, rule.diagnose)

    def save(self, request: requests.Save) -> None:
        if self.store.staged(request.ref).made.grounds.sampled:
            raise Unusable("the reference is random, so there is no one answer to save")
        before = [self.store.staged(CaseRef(request.ref.problem, name)) for name in request.earlier]
        Bundle(self.store.staged(request.ref), before).write(Path(request.folder), request)

    def draw(self, request: requests.Draw) -> Sequence[Inputs]:
        return timing.fresh(self.store.cases(request.problem), request.numbers)

    def screen(self, request: requests.Screen) -> Sequence[requests.Screening]:
        return [timing.screen(*sides) for sides in zip(request.baseline, request.candidate, strict=True)]

    def measure_traffic(self, request: requests.MeasureTraffic) -> requests.Traffic:
        if request.whole:
            return requests.Traffic(*self.store.whole(request.problem).traffic, timing.bandwidth(self._device))
        return timing.traffic(self.store.cases(request.problem), self._device)

    def measure_needs(self, request: requests.MeasureNeeds) -> requests.Needs:
        return tolerance.measure(self.store.cases(request.problem), request.rule.precision, request.rule.tolerances)


def _inputs(invocation: Invocation, call: Arguments) -> Inputs:
    return Inputs(invocation, transport.pack(call.tensors))


def _outputs(returned: Returned, expected: Outputs) -> Outputs:
    """Raises Garbled if an output is said to be like the reference's, and its tensor is not."""
    tensors = transport.unpack(returned.tensors)
    for name, own in expected.tensors.items():
        alike = name in tensors and (tensors[name].shape, tensors[name].dtype) == (own.shape, own.dtype)
        if returned.kinds.get(name) == expected.kinds[name] and not alike:
            raise Garbled
    return Outputs(tensors, dict(returned.kinds))


def architecture(device: Device) -> str | None:
    """As --target spells it."""
    if not isinstance(device, Cuda):
        return None
    properties = device.module.get_device_properties(device.module.current_device())
    amd = getattr(properties, "gcnArchName", "").partition(":")[0]
    return amd if amd.startswith("gfx") else f"sm_{properties.major}{properties.minor}"


def service(device: Device, phases: Phases, opener: Opener = open_source) -> Service:
    """Each request leaves the device fit for the next, and for the workers."""
    oracle = Oracle(device, opener)
    return Service(
        oracle, lambda error: failures.describe(error, oracle.store.latest, device.has_failed()), device.spared
    )


def unusable(device: str, error: RuntimeError) -> Failure:
    return Failure(Blame.NOBODY, unopened(device, error), Code.MACHINE, spent=True)


def main(channel: Channel, device: str) -> None:
    phases = Phases(channel)
    try:
        opened = prepare(device, phases, for_reference=True)
    except RuntimeError as error:
        return refuse(channel, unusable(device, error))
    hide_from_compiler(reporting_reads(channel))
    serve(channel, service(opened, phases))


handlers(Oracle)
