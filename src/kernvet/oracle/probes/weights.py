"""Other weights: for the parameters that start constant, for those that rounding hides, and to pair look-alikes."""

from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kernvet.core.case import Case
from kernvet.core.protocol import Part
from kernvet.oracle import hidden
from kernvet.oracle.cases import Cases
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged
from kernvet.problems.model import read_part, write_part
from kernvet.tensors.state import derive

LABEL = "other values for the parameters that start constant"
ENLARGED = "larger values for the parameters that rounding hides"

_found: WeakKeyDictionary[Cases, hidden.Enlargement] = WeakKeyDictionary()


def plan(cases: Cases, probe: str) -> Plan:
    found = _enlargement(cases)
    return Plan([], enlarged=sorted(found.factors), hidden=sorted(found.hidden))


def _enlargement(cases: Cases) -> hidden.Enlargement:
    if not cases.reference.traits.reweighted or cases.random:
        return hidden.Enlargement({})
    if cases not in _found:
        constant = (n for n, w in enumerate(cases.reference.built.inventory.weights) if w.starts_constant and w.kept)
        _found[cases] = hidden.find(cases, randomised(cases, constant))
    return _found[cases]


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    weights, label = randomised(cases, variant.randomised), LABEL
    if variant.enlarged:
        factors = {n: factor for n, factor in _enlargement(cases).factors.items() if n in variant.enlarged}
        weights, label = hidden.enlarged(cases, weights, factors), ENLARGED
    for group in variant.alike:
        _make_alike(cases, weights, group, variant.moved)
    return cases.vetted(case, [(label, Runner(cases.reference, cases.draws(0), weights))])


def randomised(cases: Cases, numbers: Iterable[int]) -> dict[int, Tensor]:
    """Within half of its first value, or of zero."""
    found = {}
    for number in numbers:
        weight, tensor = cases.reference.built.inventory.weights[number], cases.reference.weights[number]
        assert weight.constant is not None
        offsets = _offsets(cases, tensor.shape, weight.name)
        found[number] = (weight.constant + offsets * (abs(weight.constant) or 1.0)).to(tensor.dtype)
    return found


def _offsets(cases: Cases, shape: Sequence[int], purpose: str) -> Tensor:
    generator = torch.Generator().manual_seed(derive(cases.reference.problem.seed, purpose))
    return torch.rand(tuple(shape), generator=generator, dtype=torch.float32, device="cpu") - 1 / 2


def _make_alike(cases: Cases, weights: dict[int, Tensor], group: Sequence[Part], moved: Part | None) -> None:
    """All get the first one's values, whichever way round they hold them. If one starts at one, all are near it."""
    reference = cases.reference
    for part in group:
        weights[part.weight] = weights.get(part.weight, reference.weights[part.weight]).clone()
    inventory = reference.built.inventory.weights
    first = min(group, key=lambda part: (not inventory[part.weight].constant, not inventory[part.weight].random))
    value = read_part(weights[first.weight], first).squeeze().to("cpu", torch.float32, copy=True)
    if (constant := inventory[first.weight].constant) is not None:
        value = constant + _offsets(cases, value.shape, "alike") * (abs(constant) or 1.0)
    if value.dim() == 2 and len(value) == value.shape[1]:
        value = value.triu() + value.triu(1).T
    for part in group:
        own = value * (1 + _offsets(cases, value.shape, "moved")) if part == moved else value
        turned = own.dim() == 2 and own.shape != inventory[part.weight].shape_of(part)
        write_part(weights[part.weight], part, own.T if turned else own)
