"""The verbs that the oracle obeys. Each names its problem, so a restarted oracle needs no history."""

import json
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib import metadata
from typing import Any

import torch

from kernvet.oracle.cases import Cases, Unusable
from kernvet.oracle.cost import Scales
from kernvet.oracle.made import Made
from kernvet.oracle.reduction import Reduction, Sizes
from kernvet.oracle.reference import Reference
from kernvet.problems import constants, source
from kernvet.problems.files import load_problem
from kernvet.problems.source import Unreadable
from kernvet.problems.suite import Case, Problem
from kernvet.results import BadInput
from kernvet.runtime import blame, parcels, standin, stops
from kernvet.runtime.channel import Blob, Channel, Garbled, Message
from kernvet.runtime.preparing import prepare
from kernvet.runtime.serving import Phases, Reply, serve
from kernvet.runtime.stopwatch import median_seconds
from kernvet.runtime.trees import Arguments, Outputs

# In the units of counting.py, on a CPU. A check makes about sixty shadow runs.
AS_GIVEN = 2**25  # up to here a problem is judged at its own sizes, in about half a minute
REDUCED = 2**22  # a larger one is cut to this, and judged in a few seconds
ONE_CASE = 2**28  # what a single case may cost, to confirm a failure or where nothing can be cut
KEPT_BYTES = 2**31  # of cases and envelopes, for the next candidate
BYTES_AN_ELEMENT = 128  # that a case and its envelopes hold, for each element of its inputs and outputs


class Broken(Exception):
    """The problem's own code raised the cause of this, with nothing of ours in its way."""


@contextmanager
def _as_written() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Broken from error


class Oracle:
    def __init__(self, channel: Channel, device: str) -> None:
        self._device = prepare(device, Phases(channel), for_reference=True)
        self._capacity = self._device.capacity
        self._path = ""
        self._reductions: dict[str, Reduction] = {}
        self._cases: dict[str, Cases] = {}
        self._made: OrderedDict[str, Made | Unusable] = OrderedDict()
        self._timed: tuple[str, Any, Arguments] | None = None

    def open(self, problem: Message) -> Reply:
        """Run the problem once, or as much of it as is affordable."""
        with _as_written():
            reduction = self._reduction(problem)
        versions = {"torch": torch.__version__, "triton": _version("triton")}
        return {
            "platform": {"device": self._device.label(), **{name: v for name, v in versions.items() if v}},
            "tested": self._device.tested,
            "given": reduction.given,
        }

    def fit(self, problem: Message, sizes: Message | None = None, share: float | None = None) -> Reply:
        """Affordable sizes and their cost; or the cost of `sizes`; or sizes that cost a `share` of that."""
        reduction = self._reduction(problem)
        if sizes is None:
            sizes = {} if reduction.full.work <= AS_GIVEN * self._capacity else reduction.fit(REDUCED * self._capacity)
        elif share is not None:
            sizes = reduction.fit(reduction.work(sizes) * share, eager=True)
        work = reduction.work(sizes) / self._capacity
        return {"sizes": sizes, "load": work / AS_GIVEN, "affordable": work <= 8 * ONE_CASE}

    def batch_cuts(self, problem: Message) -> Reply:
        """The given sizes with only the batch cut, where one case is affordable: largest first."""
        reduction, cuts = self._reduction(problem), list[Sizes]()
        for cut in reversed(reduction.batch_cuts()):
            if reduction.work(cut) > (ONE_CASE if len(cuts) < 2 else AS_GIVEN) * self._capacity:
                break
            cuts.insert(0, cut)
        return {"cuts": cuts}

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
        made, tensors = self._case(problem, case, randomised), {}
        for ours, theirs, transposed in copies:
            value = made.runner.weights.get(ours, made.runner.reference.weights[ours])
            tensors[str(theirs)] = value.T if transposed else value
        manifest, blob = parcels.pack(tensors)
        return {"weights": manifest}, blob

    def call(self, problem: Message, case: str, randomised: list[int], step: int) -> Reply:
        made = self._case(problem, case, randomised)
        runner = made.runner
        manifest, blob = parcels.pack(runner.calls[step].tensors)
        call: Message = {"frame": runner.calls[step].frame, "root": runner.root(step)}
        call |= {"states": runner.states(step), "effects": runner.effects[step]}
        return {"label": made.label, "steps": len(runner.calls), "tensors": manifest, "call": call}, blob

    def compare(
        self, *blobs: Blob, problem: Message, case: str, randomised: list[int], reports: list[Message], rule: Message
    ) -> Reply:
        made, actual = self._case(problem, case, randomised), Outputs({}, {})
        for report, blob in zip(reports, blobs, strict=True):
            actual |= Outputs(parcels.unpack(report["tensors"], blob, self._device.reference_device), report["kinds"])
        return asdict(made.judge(actual, [report["changed"] for report in reports], **rule))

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

    def _reduction(self, fields: Message) -> Reduction:
        problem = self._problem(fields)
        if _key(fields) not in self._reductions:
            sizes = constants.givens(source.parse(problem.path))
            free = {
                n: v
                for n, v in sizes.items()
                if isinstance(v, int) and not {n, n.partition("[")[0]} & set(problem.overrides)
            }
            self._reductions[_key(fields)] = Reduction(free, Scales(problem, AS_GIVEN))
        return self._reductions[_key(fields)]

    def _problem(self, fields: Message) -> Problem:
        self._path = fields["path"]
        return Problem(**fields)

    def _cases_of(self, fields: Message) -> Cases:
        if _key(fields) not in self._cases:
            self._cases = dict(list(self._cases.items())[-2:])
            with _as_written():
                reference = Reference(self._problem(fields), self._device.reference_device)
            self._cases[_key(fields)] = Cases(reference, self._device)
        cases = self._cases[_key(fields)]
        cases.reference.file.activate()
        return cases

    def _case(self, problem: Message, case: str, randomised: list[int]) -> Made:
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

    def _describe(self, error: BaseException) -> Message:
        path, as_written = os.path.abspath(self._path), isinstance(error, Broken)
        error = (error.__cause__ or error) if as_written else error
        if isinstance(error, BadInput | Unreadable):
            return {"kind": "broken", "message": str(error)}
        if isinstance(error, Unusable):
            return {"kind": "unusable", "message": str(error)}
        if isinstance(error, Garbled):
            return {"kind": "unable", "message": "the worker's report cannot be read"}
        if reason := str(error) if isinstance(error, stops.NotEmulated) else standin.lacks(error):
            return {"kind": "unable", "message": f"the reference cannot run here: {reason}"}
        if as_written:
            return {"kind": "broken", "message": f"{self._path} is broken: {blame.summary(error, path)}"}
        return {"kind": "unable", "message": f"kernvet cannot follow the reference: {blame.summary(error, path)}"}


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _bytes(made: Made | Unusable) -> int:
    if isinstance(made, Unusable):
        return 0
    tensors = [*made.own.tensors.values(), *(t for call in made.runner.calls for t in call.tensors.values())]
    return BYTES_AN_ELEMENT * sum(tensor.numel() for tensor in tensors)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def main(channel: Channel, device: str) -> None:
    oracle = Oracle(channel, device)
    serve(channel, oracle, oracle._describe)
