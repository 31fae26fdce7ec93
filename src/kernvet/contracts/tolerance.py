"""`allclose` against the reference's own result, for those who must match another harness."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kernvet.contracts import diagnosis
from kernvet.contracts.close import HUGE
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.contracts.describe import worst_index
from kernvet.numerics.formats import as_real, equal_or_nan, finite_part, widest
from kernvet.results import Mismatch


def compare(
    expected: Mapping[str, Tensor], actual: Mapping[str, Tensor], atol: float, rtol: float, exact_integers: bool = False
) -> Comparison:
    given = atol, rtol
    worst, found, zeros_pass = 0.0, [], True
    for name, own in expected.items():
        strict = exact_integers and is_integer(own)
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


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _limit(expected: Tensor, atol: float, rtol: float) -> Tensor:
    limit = atol + rtol * finite_part(expected.to(widest(expected.dtype)).abs())
    return limit[..., None].expand(*limit.shape, 2) if expected.is_complex() else limit


def _share(actual: Tensor, expected: Tensor, atol: float, rtol: float) -> Tensor:
    actual, expected = actual.to(widest(actual.dtype)), expected.to(widest(expected.dtype))
    same = equal_or_nan(actual, expected)
    return ((actual - expected).abs() / (atol + rtol * expected.abs())).nan_to_num(HUGE, HUGE).masked_fill(same, 0.0)
