"""What the codes and scales of a quantised output stand for."""

from collections.abc import Sequence

import torch
from torch import Tensor

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# The value of each code.
FORMATS: dict[str, tuple[float, ...]] = {
    "int4": (*range(8), *range(-8, 0)),
    "uint4": tuple(range(16)),
    "fp4": (*E2M1, *(-value for value in E2M1)),
}
FIELD_BITS = {2: 1, 4: 2, 16: 4, 256: 8}  # by the number of codes: fields that fill a byte
EXPONENT_BIAS = 127  # of e8m0, the scale of the microscaling formats


class Codebook:
    """Codes that are their own values, as those of int8 and fp8 tensors are."""

    def unpacked(self, packed: Tensor) -> Tensor:
        """One element for each value, equal wherever the values are."""
        return packed

    def values(self, codes: Tensor) -> Tensor:
        return codes.double()

    def nearest(self, values: Tensor, like: Tensor) -> Tensor:
        return (values if like.is_floating_point() else values.round()).to(like.dtype)


class Packed(Codebook):
    """Fields of a few bits along the last axis, the lowest first. Unpacked, a code is the rank of its value."""

    def __init__(self, table: Sequence[float], device: torch.device) -> None:
        self.bits = FIELD_BITS[len(table)]
        self.levels, ranks = torch.tensor(table, dtype=torch.float64, device=device).unique(return_inverse=True)
        self.ranks = ranks.to(torch.int16)

    def unpacked(self, packed: Tensor) -> Tensor:
        shifts = torch.arange(0, 8 * packed.element_size(), self.bits, device=packed.device)
        return self.ranks[(packed.long()[..., None] >> shifts) & (2**self.bits - 1)].flatten(-2)

    def values(self, codes: Tensor) -> Tensor:
        return self.levels[codes.long()]

    def nearest(self, values: Tensor, like: Tensor) -> Tensor:
        return torch.bucketize(values.contiguous(), (self.levels[1:] + self.levels[:-1]) / 2).to(like.dtype)


class Exponents(Codebook):
    """Scales held as uint8."""

    def values(self, codes: Tensor) -> Tensor:
        return torch.exp2(codes.double() - EXPONENT_BIAS)

    def nearest(self, values: Tensor, like: Tensor) -> Tensor:
        return (values.log2().round() + EXPONENT_BIAS).nan_to_num(0.0).clamp(0, 255).to(like.dtype)
