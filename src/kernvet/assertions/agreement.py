"""What can be said of a claim that has no reference of its own, as when it compares two kernels."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from kernvet.assertions.claims import Claim
from kernvet.assertions.sides import MOST_ELEMENTS, Sides, same, sides_of
from kernvet.contracts import close
from kernvet.contracts.compare import AS_GOOD_AS_EXACT
from kernvet.contracts.comparison import Obstacle
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import finite_part, is_discrete, smallest_error


def borrowed(claim: Claim, parted: Sequence[Sides | Obstacle]) -> Sides | None:
    """Of two kernels that differ, one may be held against a reference in the same test, which then serves the other."""
    for known in (sides for sides in parted if isinstance(sides, Sides) and sides.claim.held):
        if (view := known.claim.views[known.kernels]) in claim.views and not agrees(claim):
            other = 1 - claim.views.index(view)
            tensors = claim.tensors[other], known.claim.tensors[1 - known.kernels]
            views = claim.views[other], known.expected
            sides = sides_of(replace(claim, views=views, tensors=tensors, tolerance=None))
            return sides if isinstance(sides, Sides) and sides.kernels == 0 else None
    return None


def agrees(claim: Claim) -> bool:
    """Whether a kernel's result would be as good as exact, were the other side the exact value."""
    if not (claim.held and claim.tensors and any(view.value.after_kernel for view in claim.views)):
        return False
    first, second = claim.tensors
    if first.shape != second.shape or first.numel() > MOST_ELEMENTS:
        return False
    first, dtypes = first.to(second.device), (first.dtype, second.dtype)
    if first.dtype is second.dtype and same(first, second):
        return True
    if any(is_discrete(dtype) or dtype.is_complex for dtype in dtypes):
        return False
    exact, coarser = second.double(), max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
    sigma = (finite_part(exact).abs() * (torch.finfo(coarser).eps / 2)).clamp(min=smallest_error(coarser))
    band = Band(second, exact, sigma, torch.zeros_like(exact, dtype=torch.bool), None)
    return close.score(band, first).value <= AS_GOOD_AS_EXACT
