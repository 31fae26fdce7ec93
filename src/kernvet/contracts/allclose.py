"""KernelBench's own rule. It decides no verdict: scores say how much it would have let through."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from kernvet.contracts.comparison import KERNELBENCH_FULL, KERNELBENCH_HALF

CHUNK = 2**20  # elements: allclose makes several temporaries of its operands' size


def accepts(expected: Mapping[str, Tensor], actual: Mapping[str, Tensor], inputs: Iterable[Tensor]) -> bool:
    """It runs a whole problem in one precision, so any narrow float among the tensors selects the looser tolerance."""
    tolerance = KERNELBENCH_HALF if any(map(_is_narrow, (*inputs, *expected.values()))) else KERNELBENCH_FULL
    return all(name in actual and _close(own, actual[name], tolerance) for name, own in expected.items())


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() <= 2


def _close(expected: Tensor, actual: Tensor, tolerance: float) -> bool:
    """The reference comes first, as it does there, so rtol scales with the candidate's value."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    if expected.dtype is torch.float4_e2m1fn_x2:  # torch has no arithmetic for it, and its values are far apart
        return torch.equal(expected.view(torch.uint8), actual.view(torch.uint8).to(expected.device))
    dtype = torch.float32 if expected.element_size() == 1 else expected.dtype  # nor has it allclose for float8
    pairs = zip(expected.reshape(-1).split(CHUNK), actual.reshape(-1).split(CHUNK), strict=True)
    return all(torch.allclose(own.to(dtype), got.to(own.device, dtype), tolerance, tolerance) for own, got in pairs)
