"""Discontinuities. Sampling misses a rare flip, so noisy runs put each operand a full margin off its exact value."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.numerics.families import Family
from kernvet.numerics.formats import finite_part, roundoff
from kernvet.numerics.ops import Op
from kernvet.numerics.spread import typical_variance

MARGIN = 4.0  # a step may flip, and two scores may swap, within this many local errors
SHORT_FORMULA = 4.0  # roundings in the shortest honest formula for a computed value
ONE_SAMPLE = 4.0  # the log-mean of single squared errors is about this far below their mean


@dataclass
class Edge:
    """One operand of a discontinuity, as the exact run saw it."""

    exact: Tensor
    error: Tensor  # of the reference's own run
    dtype: torch.dtype
    tied: Tensor | None = None  # where it equals what it is compared with, as x does max(x): no rounding parts those

    def margin(self, noisy: Tensor) -> Tensor:
        """How far honest rounding can move the operand, given one noisy value of it. Zero for a raw input."""
        squares = finite_part(noisy - self.exact).square()
        own = finite_part(self.error).square()
        # Where the reference's own run is exact, what a noisy run has in a few elements is an earlier step's flips.
        if not own.any() and (torch.equal(self.exact.round(), self.exact) or (squares > 0).double().mean() < 1 / 2):
            return torch.zeros_like(self.exact)
        relative = max(torch.finfo(self.dtype).eps / 2, SHORT_FORMULA * roundoff(self.dtype))
        typical = ONE_SAMPLE * typical_variance(torch.maximum(squares, own), self.exact)
        local = torch.maximum(finite_part(self.exact).abs() * relative, torch.maximum(own, typical).sqrt())
        fixed = (self.exact == 0) & (squares == 0) & (own == 0)  # as behind a ReLU or a mask
        return (MARGIN * local).masked_fill(fixed if self.tied is None else fixed | self.tied, 0.0)

    def pin(self, noisy: Tensor, margin: Tensor, direction: Tensor) -> Tensor:
        """Move the operand by its margin, unless an earlier flip has carried it far away."""
        near = (noisy - self.exact).abs() <= MARGIN * margin
        return torch.where(near if self.tied is None else near | self.tied, self.exact + margin * direction, noisy)


def operands(op: Op, family: Family) -> dict[str, Tensor]:
    """The real float arguments on whose last bits the op's result can turn."""
    names = ["src"] if op.signature.name == "copy" else op.floats
    found = {name: op[name] for name in names if not op[name].is_complex()}
    if family is Family.COMPARE and len(found) == 2:
        return dict(zip(found, torch.broadcast_tensors(*found.values()), strict=True))
    return found
