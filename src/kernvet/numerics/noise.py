"""Random rounding error, drawn from private generators so that the reference's own draws do not move."""

import hashlib
import math

import torch
from torch import Tensor

from kernvet.numerics.formats import FP16, Format, any_of, finite_part, rounded, smallest_error

DITHER = 0.75  # a value moves by up to this many eps before it is rounded: about two roundings in another order
TRUNCATION = 0.4  # eps to either side of its mean: 1/2 at the foot of a binade, and 1/4 at its head


def _inexact(value: Tensor, dtype: torch.dtype) -> Tensor | None:
    """1 where the dtype does not hold the value, else 0; None if it holds them all."""
    if value.dtype != dtype and value.numel():
        gap = (rounded(value, dtype) - value).abs()
        if (largest := float(gap.max())) < math.inf:  # arithmetic is several times quicker than a comparison
            return gap.sign_() if largest else None
    inexact = rounded(value, dtype) != value
    return inexact if any_of(inexact) else None


class Noise:
    """The noise of one noisy run. Runs come in pairs, which take opposite sides wherever there are two."""

    def __init__(self, seed: int, run: int) -> None:
        self._seeds = {"own": f"{seed} run {run}", "pair": f"{seed} pair {run // 2}"}
        self._generators: dict[tuple[str, torch.device], torch.Generator] = {}
        self.side = -1.0 if run % 2 else 1.0

    def uniform(self, like: Tensor, stream: str = "own") -> Tensor:
        """Uniform in [-1, 1]."""
        if (stream, like.device) not in self._generators:
            seed = int.from_bytes(hashlib.sha256(self._seeds[stream].encode()).digest()[:7])
            self._generators[stream, like.device] = torch.Generator(like.device).manual_seed(seed)
        draws = torch.empty(
            like.shape, dtype=torch.complex64 if like.is_complex() else torch.float32, device=like.device
        )
        return draws.uniform_(-1, 1, generator=self._generators[stream, like.device])

    def opposed(self, like: Tensor) -> Tensor:
        """Uniform in [-1, 1], and the negative of what the pair's other run draws."""
        return self.side * self.uniform(like, "pair")

    def shake(self, value: Tensor, sigma: Tensor) -> Tensor:
        return torch.addcmul(value, finite_part(sigma), self.uniform(value), value=math.sqrt(3))

    def dither(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        """Prepare a random rounding. What the dtype holds exactly stays put, so moving data adds no noise."""
        if (inexact := _inexact(value, dtype)) is None:
            return value
        size = value.abs().nan_to_num_(0.0, 0.0, 0.0).mul_(inexact)
        return torch.addcmul(value, size, self.uniform(value), value=DITHER * torch.finfo(dtype).eps)

    def through(self, value: Tensor, cheap: Format) -> Tensor:
        """The error of passing a value through a cheaper format, overflow aside."""
        if cheap.dtype is None:  # truncation takes between 0 and 1 eps, so half an eps is common to all elements
            return value * (1 + (TRUNCATION * self.uniform(value).real.double() + self.side / 2) * cheap.eps)
        if value.is_complex():
            return torch.complex(self.through(value.real, cheap), self.through(value.imag, cheap))
        moved = self.dither(value, cheap.dtype)
        if cheap is FP16 and moved is not value:
            moved = moved + self.uniform(value) * finite_part(value).abs().clamp(max=smallest_error(torch.float16))
        return moved
