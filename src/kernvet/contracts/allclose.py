"""`allclose` against the reference's own result: with the user's tolerances, or by KernelBench's rule."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from kernvet.contracts import diagnosis
from kernvet.contracts.close import HUGE, worst_index
from kernvet.contracts.comparison import KERNELBENCH_FULL, KERNELBENCH_HALF, Comparison, Standing
from kernvet.core.result import Mismatch
from kernvet.numerics.formats import as_real, equal_or_nan, finite_part, is_inexact, widest

CHUNK = 2**20  # elements: allclose makes several temporaries of its operands' size


def compare(
    expected: Mapping[str, Tensor], actual: Mapping[str, Tensor], atol: float, rtol: float, exact_integers: bool = False
) -> Comparison:
    given = atol, rtol
    worst, found, zeros_pass = 0.0, [], True
    for name, own in expected.items():
        strict = exact_integers and not is_inexact(own)
        (atol, rtol), basis = ((0.0, 0.0), "integers must be equal") if strict else (given, "--atol and --rtol")
        # Hashes, say, have more bits than float64.
        share = (actual[name] != own).double() * HUGE if strict else _share(actual[name], own, atol, rtol)
        zeros_pass &= bool((_share(torch.zeros_like(own), own, atol, rtol) <= 1).all())
        worst = max(worst, float(share.max()) if share.numel() else 0.0)
        if wrong := int((share > 1).sum()):
            at = worst_index(share)
            exact, got = (float(as_real(t[at]).flatten()[0]) for t in (own, actual[name]))
            message = f"{wrong:,} of {share.numel():,} elements wrong"
            plain = Mismatch(name, message, at, exact, got, atol + rtol * abs(exact), basis)
            found.append(diagnosis.against_values(plain, actual[name], as_real(own), _limit(own, atol, rtol)))
    notes = ("an output of all zeros would also pass this --atol and --rtol",) if zeros_pass and not found else ()
    return Comparison(Standing.OUTSIDE if found else Standing.INSIDE, worst, tuple(found), notes=notes)


def _limit(expected: Tensor, atol: float, rtol: float) -> Tensor:
    limit = atol + rtol * finite_part(expected.to(widest(expected.dtype)).abs())
    return limit[..., None].expand(*limit.shape, 2) if expected.is_complex() else limit


def _share(actual: Tensor, expected: Tensor, atol: float, rtol: float) -> Tensor:
    actual, expected = actual.to(widest(actual.dtype)), expected.to(widest(expected.dtype))
    same = equal_or_nan(actual, expected)
    return ((actual - expected).abs() / (atol + rtol * expected.abs())).nan_to_num(HUGE, HUGE).masked_fill(same, 0.0)


# KernelBench's own rule. It decides no verdict: scores say how much it would have let through.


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
