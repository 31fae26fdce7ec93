"""The shortcuts that a problem offers."""

from collections.abc import Iterator
from dataclasses import asdict

import torch
from torch import Tensor

from kernvet.numerics.formats import is_inexact
from kernvet.oracle.audit.playing import ROOT, floats_of
from kernvet.oracle.audit.shortcut import CONSTANTS, Shortcut
from kernvet.oracle.cases import Cases
from kernvet.oracle.reference import Reference
from kernvet.runtime.channel import Message
from kernvet.runtime.parcels import same_bytes

FILLS = ("zeros", "ones")  # what is added is left out as zeros, and what multiplies as ones
LOOKS = 4  # an input that is the same in this many draws is fixed


def listed(cases: Cases) -> Message:
    reference, outputs = cases.reference, _returned(cases)
    shortcuts = [*map(Shortcut, CONSTANTS), *_of_outputs(reference, outputs), *_of_inputs(reference)]
    tensors = [*reference.draw(0).tensors.values(), *reference.weights, *outputs.values()]
    return {
        "shortcuts": [asdict(shortcut) for shortcut in (*shortcuts, *_of_parameters(reference))],
        "half": any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors),
        "fixed": [name for key, name in reference.input_names.items() if _fixed(reference, key)],
        "nan": any(bool(tensor.isnan().any()) for tensor in outputs.values()),
    }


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
