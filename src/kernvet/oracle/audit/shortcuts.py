"""The shortcuts that a problem offers, and what a kernel that takes one would return."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.numerics.formats import finite_part, is_inexact, widest
from kernvet.oracle.audit.shortcut import CONSTANTS, Offer, Shortcut
from kernvet.oracle.cases import Cases
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.problems import model as state
from kernvet.tensors.transport import same_bytes
from kernvet.tensors.trees import Arguments, Outputs

ROOT = "output"

Tensors = Mapping[str, Tensor]
FILLS = ("zeros", "ones")  # what is added is left out as zeros, and what multiplies as ones
LOOKS = 4  # an input that is the same in this many draws is fixed


class Raised(Exception):
    """The reference does not run with what stands in for an input or a parameter."""


@dataclass(frozen=True)
class Call:
    returned: Tensors
    inputs: Tensors  # as it left them


def calls_of(runner: Runner, calls: list[Arguments], edit: tuple[str, Tensor] | None = None) -> Iterator[Call]:
    """Each is made when it is asked for. `edit` gives a weight another value meanwhile."""
    for _, model, inputs in runner.steps(calls):
        args, kwargs = inputs.build()
        with torch.no_grad(), _edited(state.tensors(model)[edit[0]], edit[1]) if edit else nullcontext():
            returned = Outputs.of({ROOT: model(*args, **kwargs)}).tensors
        yield Call(returned, inputs.tensors)


@contextmanager
def _edited(weight: Tensor, value: Tensor) -> Iterator[None]:
    before = weight.clone()
    weight.copy_(value)
    try:
        yield
    finally:
        weight.copy_(before)


def floats_of(reference: Reference) -> list[str]:
    """The Python floats that `get_inputs` gives, by the reference's names."""
    args, kwargs = reference.draw(0).build()
    names = [*list(reference.arguments)[: len(args)], *kwargs]
    return [name for name in names if type(reference.arguments.get(name)) is float]


def number_of(reference: Reference, parameter: str) -> int:
    return next(n for n, weight in enumerate(reference.built.inventory.weights) if weight.name == parameter)


def key_of(reference: Reference, name: str) -> str | None:
    """Of the input in a draw's tensors; None for a Python float."""
    return next((key for key, known in reference.input_names.items() if known == name), None)


def with_input(reference: Reference, call: Arguments, name: str, value: Tensor | float) -> Arguments:
    if isinstance(value, Tensor):
        return Arguments(call.frame, call.tensors | {str(key_of(reference, name)): value})
    args, kwargs = call.build()
    if name in kwargs:
        return Arguments.of(args, kwargs | {name: value})
    at = list(reference.arguments).index(name)
    return Arguments.of((*args[:at], value, *args[at + 1 :]), kwargs)


class Player:
    """It has seen one draw and its answer, as the author of a kernel has."""

    def __init__(self, reference: Reference, draw: Arguments, answer: Tensors) -> None:
        self.reference, self.draw, self.answer = reference, draw, answer

    def play(self, shortcut: Shortcut, runner: Runner, right: Sequence[Call]) -> Iterator[Call]:
        """The runner's calls, to which `right` has the reference's answers. Raises Raised."""
        if shortcut.kind in ("input", "parameter"):
            try:
                yield from (self._without_input if shortcut.kind == "input" else self._without)(shortcut, runner, right)
            except Exception as error:
                raise Raised from error
        elif shortcut.kind == "output":
            stand_in = {shortcut.subject: _filled(self.answer[shortcut.subject], shortcut.fill)}
            yield from (Call({**call.returned, **stand_in}, call.inputs) for call in right)
        elif shortcut.kind == "identity":
            for call in runner.calls:
                given = call.tensors[str(key_of(self.reference, shortcut.subject))].detach()
                yield Call({name: given.to(tensor) for name, tensor in self.answer.items()}, call.tensors)
        else:
            constant = {name: _filled(tensor, shortcut.kind) for name, tensor in self.answer.items()}
            yield from (Call(constant, call.tensors) for call in runner.calls)

    def _without_input(self, shortcut: Shortcut, runner: Runner, right: Sequence[Call]) -> Iterator[Call]:
        key = key_of(self.reference, shortcut.subject)
        value = float(shortcut.fill == "ones") if key is None else _filled(self.draw.tensors[key], shortcut.fill)
        calls = [with_input(self.reference, call, shortcut.subject, value) for call in runner.calls]
        for given, made in zip(runner.calls, calls_of(runner, calls), strict=True):
            yield Call(made.returned, {**made.inputs, **({} if key is None else {key: given.tensors[key]})})

    def _without(self, shortcut: Shortcut, runner: Runner, right: Sequence[Call]) -> Iterator[Call]:
        """An edit in place is quick, but misses what the constructor computed from the parameter."""
        reference, number = self.reference, number_of(self.reference, shortcut.subject)
        if shortcut.trivial and number not in runner.weights:
            yield from right
            return
        value = _filled(reference.weights[number], shortcut.fill)
        folded = any(number in weight.sources for weight in reference.built.inventory.weights)
        if not folded and reference.weights[number].is_contiguous():
            edited = calls_of(runner, runner.calls, (shortcut.subject, value))
            first = next(edited)
            if _changed(first, right[0]) or _is_read(runner, shortcut.subject, value, right[0]):
                yield first
                yield from edited
                return
        yield from calls_of(Runner(reference, runner.calls, {**runner.weights, number: value}), runner.calls)


def _changed(call: Call, right: Call) -> bool:
    return not all(same_bytes(tensor, call.returned[name]) for name, tensor in right.returned.items())


def _is_read(runner: Runner, name: str, like: Tensor, right: Call) -> bool:
    """NaN comes through where other values cancel. It does not if the constructor took the value with `item`."""
    with suppress(Exception):
        return _changed(next(calls_of(runner, runner.calls, (name, torch.full_like(like, torch.nan)))), right)
    return False


def _filled(tensor: Tensor, fill: str) -> Tensor:
    if fill == "number" and tensor.numel():  # midway between the ends, which is nearest to both
        values = finite_part(tensor.to(widest(tensor.dtype)))
        middle = values.mean() if values.is_complex() else (values.min() + values.max()) / 2
        return middle.to(tensor.dtype).expand(tensor.shape).contiguous()
    return torch.full_like(tensor, fill == "ones") if fill in ("zeros", "ones") else tensor.detach()


# The shortcuts that a problem offers.


def listed(cases: Cases) -> Offer:
    reference, outputs = cases.reference, _returned(cases)
    shortcuts = [*map(Shortcut, CONSTANTS), *_of_outputs(reference, outputs), *_of_inputs(reference)]
    tensors = [*reference.draw(0).tensors.values(), *reference.weights, *outputs.values()]
    return Offer(
        shortcuts=[*shortcuts, *_of_parameters(reference)],
        half=any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors),
        fixed=[name for key, name in reference.input_names.items() if _fixed(reference, key)],
        nan=any(bool(tensor.isnan().any()) for tensor in outputs.values()),
    )


def _returned(cases: Cases) -> dict[str, Tensor]:
    root = cases.own.runner.root(0)
    own = cases.own.own.tensors
    return {ROOT + name.removeprefix(root): t for name, t in own.items() if name.startswith(root) and t.numel()}


def _of_outputs(reference: Reference, outputs: dict[str, Tensor]) -> Iterator[Shortcut]:
    for key, tensor in reference.draw(0).tensors.items():
        if all((out.shape, is_inexact(out)) == (tensor.shape, is_inexact(tensor)) for out in outputs.values()):
            yield Shortcut("identity", reference.input_names[key])
    if len(outputs) > 1:
        yield from (Shortcut("output", name, fill) for name in outputs for fill in ("zeros", "first"))


def _of_inputs(reference: Reference) -> Iterator[Shortcut]:
    for key, tensor in reference.draw(0).tensors.items():
        # A table that never changes is part of the problem's statement, as its constants are.
        fills = FILLS if _fixed(reference, key) else (*FILLS, "first")
        yield from (Shortcut("input", reference.input_names[key], fill) for fill in fills if tensor.numel())
    yield from (Shortcut("input", name, fill) for name in floats_of(reference) for fill in FILLS)


def _fixed(reference: Reference, key: str) -> bool:
    first, *others = (reference.draw(number).tensors.get(key) for number in range(LOOKS))
    return first is not None and all(other is not None and same_bytes(first, other) for other in others)


def _of_parameters(reference: Reference) -> Iterator[Shortcut]:
    """Running statistics are the model's result where it updates them, and parameters where it only reads them."""
    for weight, tensor in zip(reference.built.inventory.weights, reference.weights, strict=True):
        if weight.is_learned and weight.kept and tensor.is_floating_point() and weight.name not in reference.states:
            fills = FILLS if weight.constant is None or weight.random else ("first",)  # one draw is no constant
            yield from (Shortcut("parameter", weight.name, fill) for fill in fills)
