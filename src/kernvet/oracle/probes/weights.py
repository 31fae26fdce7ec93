"""Other values for the parameters that start constant."""

import torch
from torch import Tensor

from kernvet.core.case import Case
from kernvet.oracle.cases import Cases
from kernvet.oracle.requests import Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged
from kernvet.tensors.state import derive, seed_all

LABEL = "other values for the parameters that start constant"


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    return cases.vetted(case, [(LABEL, Runner(cases.reference, cases.draws(0), randomised(cases, case, variant)))])


def randomised(cases: Cases, case: Case, variant: Variant) -> dict[int, Tensor]:
    return {number: _random_weight(cases, number, case.name == "shared") for number in variant.randomised}


def _random_weight(cases: Cases, number: int, shared: bool) -> Tensor:
    """Within half of its first value, or of zero. If `shared`, weights that look alike stay alike."""
    reference = cases.reference
    weight, tensor = reference.built.inventory.weights[number], reference.weights[number]
    assert weight.constant is not None
    seed_all(derive(reference.problem.seed, (tensor.numel(), weight.constant) if shared else weight.name))
    offsets = torch.rand(tensor.numel(), dtype=torch.float32, device="cpu").view(tensor.shape) - 1 / 2
    return (weight.constant + offsets * (abs(weight.constant) or 1.0)).to(tensor.dtype)
