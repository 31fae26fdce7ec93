"""The verbs that the oracle obeys. Each names its problem, so a restarted oracle needs no history."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import torch

from kernvet.backends.backend import prepare, unopened
from kernvet.backends.devices import Cuda, Device
from kernvet.oracle import failures, store, timing, tolerance
from kernvet.oracle.audit.harness import chosen
from kernvet.oracle.audit.steps import STEPS
from kernvet.oracle.backward import Backward, wanted_inputs
from kernvet.oracle.bundle import Bundle
from kernvet.oracle.cases import Cases
from kernvet.oracle.sizes.reduction import AS_GIVEN, UTMOST
from kernvet.oracle.store import Store
from kernvet.problems.formats import open_source
from kernvet.problems.pair import Case
from kernvet.problems.source import Opener
from kernvet.process.channel import Blob, Channel, Message
from kernvet.process.service import Phases, Reply, Role, refuse, serve
from kernvet.records.format import version_of
from kernvet.tensors import transport
from kernvet.tensors.trees import Outputs

# What a suite's gates may ask about the device.


def architecture(device: Device) -> str | None:
    """As --target spells it."""
    if not isinstance(device, Cuda):
        return None
    properties = device.module.get_device_properties(device.module.current_device())
    amd = getattr(properties, "gcnArchName", "").partition(":")[0]
    return amd if amd.startswith("gfx") else f"sm_{properties.major}{properties.minor}"


class Oracle:
    def __init__(self, device: Device, opener: Opener) -> None:
        self._device = device
        self.store = Store(device, opener)

    def open(self, problem: Message) -> Reply:
        """Run the problem once, or as much of it as is affordable."""
        versions = {"torch": torch.__version__, "triton": version_of("triton")}
        return {
            "platform": {"device": self._device.label(), **{name: v for name, v in versions.items() if v}},
            "tested": self._device.tested,
            "given": self.store.budget(problem).reduction.given,
        }

    def platform(self, problem: Message) -> Reply:
        """Runs nothing of the problem's."""
        return {"device": self._device.kind, "arch": architecture(self._device)}

    def environment(self, problem: Message) -> Reply:
        """What the flags of a suite's config set."""
        with failures.as_written():
            return {"environment": self.store.source(problem).environment}

    def fit(self, problem: Message, sizes: Message | None = None, share: float | None = None) -> Reply:
        """Affordable sizes and their cost; or the cost of `sizes`; or sizes that cost a `share` of that."""
        budget = self.store.budget(problem)
        sizes = budget.sizes() if sizes is None else sizes if share is None else budget.share_of(sizes, share)
        return {"sizes": sizes, "load": budget.work(sizes) / AS_GIVEN, "affordable": budget.work(sizes) <= UTMOST}

    def batch_cuts(self, problem: Message) -> Reply:
        return {"cuts": self.store.budget(problem).batch_cuts()}

    def chunk(self, problem: Message) -> Reply:
        """The sizes of a chunk of the problem as given, and its own."""
        budget = self.store.budget(problem)
        return {"cut": (cut := budget.chunk()), "given": {name: budget.reduction.given[name] for name in cut}}

    def whole(self, problem: Message) -> Reply:
        """The first draw at the given size."""
        drawn = self.store.whole(problem).drawn
        manifest, blob = transport.pack(drawn.tensors)
        return {"tensors": manifest, "frame": drawn.frame}, blob

    def compare_whole(self, blob: Blob, problem: Message, report: Message, rule: Message) -> Reply:
        actual = Outputs(transport.unpack(report["tensors"], blob), report["kinds"])
        return asdict(self.store.whole(problem).judge(actual, **rule))

    def describe(self, problem: Message) -> Reply:
        source = self.store.source(problem)
        return {"config": source.config, "notes": source.notes}

    def survey(self, problem: Message) -> Reply:
        return _survey(self.store.cases(problem))

    def plan(self, problem: Message, probe: str) -> Reply:
        """The names of a probe's cases, and whatever else it needs to know."""
        return self.store.plan(problem, probe)

    def resize(self, problem: Message, case: str) -> Reply:
        """The survey at the case's sizes."""
        return _survey(self.store.resized(problem, Case.parse(case)))

    def make(self, problem: Message, case: str, variant: Message) -> Reply:
        staged = self.store.staged(problem, case, variant)
        unfed = sorted(staged.runner.unfed) if isinstance(staged.runner, Backward) else []
        return {"label": staged.label, "before": len(staged.before), "steps": len(staged.calls), "unfed": unfed}

    def sequence(self, problem: Message, case: str, variant: Message) -> Reply:
        return {"steps": store.sequence(self.store.staged(problem, case, variant))}

    def weights(self, problem: Message, case: str, variant: Message, copies: list[list[Any]]) -> Reply:
        """For each (reference's number, candidate's number, transposed) in `copies`, the weight that this case has."""
        runner, tensors = self.store.staged(problem, case, variant).runner, {}
        for ours, theirs, transposed in copies:
            value = runner.weights.get(ours, runner.reference.weights[ours])
            tensors[str(theirs)] = value.T if transposed else value
        manifest, blob = transport.pack(tensors)
        return {"weights": manifest}, blob

    def inputs(self, problem: Message, case: str, variant: Message, step: int) -> Reply:
        """The steps below zero are the calls that come before the judged ones."""
        staged = self.store.staged(problem, case, variant)
        arguments = staged.before[step] if step < 0 else staged.calls[step]
        manifest, blob = transport.pack(arguments.tensors)
        call = {"frame": arguments.frame} | ({} if step < 0 else staged.runner.call(step))
        return {"tensors": manifest, "call": call, "mark": staged.mark}, blob.sealed()

    def traceable(self, problem: Message, case: str) -> Reply:
        """The inputs of a gradient case, before its outputs are known."""
        cases = self.store.resized(problem, Case.parse(case))
        first = cases.reference.draw(0)
        manifest, blob = transport.pack(first.tensors)
        wanted = {"wanted": wanted_inputs(cases.reference), "written": list(cases.own.runner.effects[0])}
        return {"tensors": manifest, "call": {"frame": first.frame, **wanted}}, blob

    def upstream(self, problem: Message, case: str, variant: Message) -> Reply:
        runner = self.store.staged(problem, case, variant).runner
        assert isinstance(runner, Backward)
        manifest, blob = transport.pack(runner.upstream)
        return {"tensors": manifest}, blob

    def compare(
        self,
        *blobs: Blob,
        problem: Message,
        case: str,
        variant: Message,
        marks: list[str | None],
        reports: list[Message],
        rule: Message,
    ) -> Reply:
        """`marks` came with the inputs of the calls."""
        staged, actual = self.store.staged(problem, case, variant), Outputs({}, {})
        if any(mark != staged.mark for mark in marks):
            return {"redrawn": True}
        for report, blob in zip(reports, blobs, strict=True):
            actual |= Outputs(transport.unpack(report["tensors"], blob), report["kinds"])
        return staged.judge(actual, reports, **rule).to_json()

    def save(
        self,
        *blobs: Blob,
        problem: Message,
        case: str,
        variant: Message,
        earlier: list[str],
        folder: str,
        told: Message,
    ) -> Reply:
        before = [self.store.staged(problem, name, {}) for name in earlier]
        weights = transport.unpack(told["weights"], blobs[0]) if blobs else {}
        Bundle(self.store.staged(problem, case, variant), before).write(Path(folder), told, weights)
        return {}

    def tolerance(self, problem: Message, **options: Any) -> Reply:
        return tolerance.measure(self.store.cases(problem), **options)

    def audit(self, problem: Message, step: str, **options: Any) -> Reply:
        return STEPS[step](self.store.cases(problem), **options)

    def audit_sizes(self, problem: Message) -> Reply:
        return chosen(self.store.budget(problem))

    def fresh(self, problem: Message, numbers: list[int]) -> Reply:
        return timing.fresh(self.store.cases(problem), numbers)

    def screen(self, ours: Blob, theirs: Blob, problem: Message, reports: list[list[Message]]) -> Reply:
        return {"calls": [timing.screen(first, ours, second, theirs) for first, second in zip(*reports, strict=True)]}

    def compare_timed(self, blob: Blob, problem: Message, case: str, report: Message, rule: Message) -> Reply:
        """By its values alone. A draw is used once, so nothing of it is kept."""
        probe, name = astuple(Case.parse(case))
        made = (
            self.store.cases(problem).given(int(name))
            if probe == "given"
            else self.store.staged(problem, case, {}).made
        )
        return asdict(made.judge(Outputs(transport.unpack(report["tensors"], blob), report["kinds"]), **rule))

    def traffic(self, problem: Message) -> Reply:
        return timing.traffic(self.store.cases(problem), self._device)


def _survey(cases: Cases) -> Message:
    reference = cases.reference
    return {
        "inventory": reference.built.inventory.to_json(),
        "stateful": reference.stateful,
        "stepped": reference.stepped,
        "has_modes": reference.has_modes,
        "random": cases.random,
        "redraws": reference.traits.redraws,
        "shares_weights": reference.traits.shares_weights,
    }


class _Spared:
    """The oracle, each of whose verbs leaves the device fit for the next, and for the workers."""

    def __init__(self, oracle: Oracle, device: Device) -> None:
        self._oracle, self._device = oracle, device

    def __getattr__(self, verb: str) -> Any:
        return self._device.spared()(getattr(self._oracle, verb))


def role(device: Device, phases: Phases, opener: Opener = open_source) -> Role:
    oracle = Oracle(device, opener)
    return _Spared(
        oracle, device
    ), lambda error: failures.describe(error, oracle.store.latest) | {"spent": device.has_failed()}


def main(channel: Channel, device: str) -> None:
    phases = Phases(channel)
    try:
        opened = prepare(device, phases, for_reference=True)
    except RuntimeError as error:
        return refuse(channel, {"kind": "unable", "message": unopened(device, error), "spent": True})
    serve(channel, *role(opened, phases))
