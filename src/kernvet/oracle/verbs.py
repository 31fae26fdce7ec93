"""The verbs that the oracle obeys. Each names its problem, so a restarted oracle needs no history."""

import json
from collections import OrderedDict
from dataclasses import asdict
from importlib import metadata
from typing import Any

import torch

from kernvet.oracle import failures
from kernvet.oracle.budget import AS_GIVEN, UTMOST, Budget
from kernvet.oracle.cases import Cases, Unusable
from kernvet.oracle.reference import Reference
from kernvet.oracle.staged import Staged
from kernvet.problems.files import load_problem
from kernvet.problems.suite import Case, Problem
from kernvet.runtime import parcels
from kernvet.runtime.channel import Blob, Channel, Message
from kernvet.runtime.preparing import prepare
from kernvet.runtime.serving import Phases, Reply, serve
from kernvet.runtime.stopwatch import median_seconds
from kernvet.runtime.trees import Arguments, Outputs

KEPT_BYTES = 2**31  # of cases and envelopes, for the next candidate
BYTES_AN_ELEMENT = 128  # that a case and its envelopes hold, for each element of its inputs and outputs


class Oracle:
    def __init__(self, channel: Channel, device: str) -> None:
        self._device = prepare(device, Phases(channel), for_reference=True)
        self.path = ""
        self._budgets: dict[str, Budget] = {}
        self._cases: dict[str, Cases] = {}
        self._made: OrderedDict[str, Staged | Unusable] = OrderedDict()
        self._timed: tuple[str, Any, Arguments] | None = None

    def open(self, problem: Message) -> Reply:
        """Run the problem once, or as much of it as is affordable."""
        versions = {"torch": torch.__version__, "triton": _version("triton")}
        return {
            "platform": {"device": self._device.label(), **{name: v for name, v in versions.items() if v}},
            "tested": self._device.tested,
            "given": self._budget(problem).reduction.given,
        }

    def fit(self, problem: Message, sizes: Message | None = None, share: float | None = None) -> Reply:
        """Affordable sizes and their cost; or the cost of `sizes`; or sizes that cost a `share` of that."""
        budget = self._budget(problem)
        sizes = budget.sizes() if sizes is None else sizes if share is None else budget.share_of(sizes, share)
        return {"sizes": sizes, "load": budget.work(sizes) / AS_GIVEN, "affordable": budget.work(sizes) <= UTMOST}

    def batch_cuts(self, problem: Message) -> Reply:
        return {"cuts": self._budget(problem).batch_cuts()}

    def describe(self, problem: Message) -> Reply:
        known = self._cases.get(_key(problem))
        file = known.reference.file if known else load_problem(self._problem(problem))
        return {"config": file.config, "notes": file.notes}

    def survey(self, problem: Message) -> Reply:
        cases = self._cases_of(problem)
        reference = cases.reference
        return {
            "inventory": reference.built.inventory.to_json(),
            "stateful": reference.stateful,
            "has_modes": reference.has_modes,
            "random": cases.random,
            "values": cases.values.names(),
        }

    def weights(self, problem: Message, case: str, randomised: list[int], copies: list[list[Any]]) -> Reply:
        """For each (reference's number, candidate's number, transposed) in `copies`, the weight that this case has."""
        made, tensors = self._case(problem, case, randomised).made, {}
        for ours, theirs, transposed in copies:
            value = made.runner.weights.get(ours, made.runner.reference.weights[ours])
            tensors[str(theirs)] = value.T if transposed else value
        manifest, blob = parcels.pack(tensors)
        return {"weights": manifest}, blob

    def make(self, problem: Message, case: str, randomised: list[int]) -> Reply:
        made = self._case(problem, case, randomised)
        return {"label": made.label, "steps": len(made.calls)}

    def inputs(self, problem: Message, case: str, randomised: list[int], step: int) -> Reply:
        runner = self._case(problem, case, randomised).made.runner
        manifest, blob = parcels.pack(runner.calls[step].tensors)
        judged = {"root": runner.root(step), "states": runner.states(step), "effects": runner.effects[step]}
        return {"tensors": manifest, "call": {"frame": runner.calls[step].frame, **judged}}, blob

    def compare(
        self, *blobs: Blob, problem: Message, case: str, randomised: list[int], reports: list[Message], rule: Message
    ) -> Reply:
        made, actual = self._case(problem, case, randomised), Outputs({}, {})
        for report, blob in zip(reports, blobs, strict=True):
            actual |= Outputs(parcels.unpack(report["tensors"], blob), report["kinds"])
        return asdict(made.judge(actual, reports, **rule))

    def tolerance(self, problem: Message, **options: Any) -> Reply:
        from kernvet.oracle import tolerance

        return tolerance.measure(self._cases_of(problem), **options)

    def time(self, problem: Message, calls: int) -> Reply:
        reference = self._cases_of(problem).reference
        if self._timed is None or self._timed[0] != _key(problem):
            drawn = reference.draw(0)
            arguments = Arguments(drawn.frame, parcels.duplicate(drawn.tensors, reference.device))
            self._timed = _key(problem), reference.model({}), arguments
        return {
            "seconds": median_seconds(self._device, *self._timed[1:], calls),
            "same_device": reference.device == self._device.name,
        }

    def _budget(self, fields: Message) -> Budget:
        if _key(fields) not in self._budgets:
            with failures.as_written():
                self._budgets[_key(fields)] = Budget(self._problem(fields), self._device)
        return self._budgets[_key(fields)]

    def _problem(self, fields: Message) -> Problem:
        self.path = fields["path"]
        return Problem(**fields)

    def _cases_of(self, fields: Message) -> Cases:
        if _key(fields) not in self._cases:
            self._cases = dict(list(self._cases.items())[-2:])
            with failures.as_written():
                reference = Reference(self._problem(fields), self._device.reference_device)
            self._cases[_key(fields)] = Cases(reference, self._device)
        cases = self._cases[_key(fields)]
        cases.reference.file.activate()
        return cases

    def _case(self, problem: Message, case: str, randomised: list[int]) -> Staged:
        key, cases = _key(problem, case, randomised), self._cases_of(problem)
        if key not in self._made:
            while sum(_bytes(made) for made in self._made.values()) > KEPT_BYTES:
                self._made.popitem(last=False)
            try:
                self._made[key] = cases.make(Case.parse(case), randomised)
            except Unusable as unusable:
                self._made[key] = Unusable(*unusable.args)
        self._made.move_to_end(key)
        if isinstance(made := self._made[key], Unusable):
            raise Unusable(*made.args)
        return made


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _bytes(made: Staged | Unusable) -> int:
    if isinstance(made, Unusable):
        return 0
    tensors = [*made.made.own.tensors.values(), *(t for call in made.calls for t in call.tensors.values())]
    return BYTES_AN_ELEMENT * sum(tensor.numel() for tensor in tensors)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def main(channel: Channel, device: str) -> None:
    oracle = Oracle(channel, device)
    serve(channel, oracle, lambda error: failures.describe(error, oracle.path))
