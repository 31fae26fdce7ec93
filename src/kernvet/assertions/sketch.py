"""One quick noisy run, which shows of most right results that they lie well inside their envelope.

It rounds no more than a full run does, so it may pass a result, and never fails one.
"""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.families import Family
from kernvet.numerics.formats import as_real, finite_part
from kernvet.numerics.noisy import Noisy
from kernvet.numerics.ops import signature
from kernvet.numerics.rules import Noise
from kernvet.numerics.shadow import unfused
from kernvet.numerics.spread import ONE_SAMPLE, typical_variance

POOL = 2**20  # numbers that are drawn once: a draw takes longer than the op that it shakes
STEP = 7919  # a prime, by which each use moves on in them
GAPS = (
    3.0  # a value moves by up to so many times its distance from the dtype's nearest, a little less than in a full run
)


@functools.cache
def _pool(seed: int, device: torch.device) -> Tensor:
    drawn = torch.empty(POOL, dtype=torch.float64).uniform_(-1, 1, generator=torch.Generator().manual_seed(seed))
    return drawn.to(device)


class _Noise(Noise):
    def __init__(self, seed: int) -> None:
        super().__init__(seed, 0)
        self._seed, self._used = seed, 0

    def uniform(self, like: Tensor, stream: str = "own") -> Tensor:
        count = like.numel()
        if like.is_complex():
            return super().uniform(like, stream)
        self._used += count + STEP
        pool = _pool(self._seed, like.device)
        pool = pool if count <= POOL // 2 else pool.repeat(count // POOL + 2)
        return pool.narrow(0, self._used % (len(pool) - count), count).view(like.shape)

    def dither(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        if value.is_complex():
            return super().dither(value, dtype)
        gap = value.to(dtype).to(value.dtype, copy=dtype is value.dtype).sub_(value).nan_to_num_(0.0, 0.0, 0.0)
        if not gap.numel() or not any(gap.aminmax()):
            return value
        return torch.addcmul(value, gap, self.uniform(value), value=GAPS, out=gap)


class _Run(Noisy):
    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        copies = known.name == "copy" and args[0].dtype is args[1].dtype
        if copies or known.family is Family.MOVE:
            return func(*args, **(kwargs or {}))
        return super().__torch_dispatch__(func, types, args, kwargs)


def sketch(envelope: Envelope) -> dict[str, Tensor]:
    truth = envelope.truth
    with unfused():
        return truth.run(_Run(_Noise(envelope.seed), envelope.arithmetic, truth.edges, {}, {}))


def widened(floor: Band, *honest: Tensor) -> Band:
    """An envelope is no narrower than the errors of honest runs."""
    squares = functools.reduce(torch.maximum, (finite_part(as_real(run) - floor.exact).square_() for run in honest))
    typical = (ONE_SAMPLE * typical_variance(squares, floor.exact)).masked_fill_(floor.exact == 0, 0.0)
    return replace(floor, sigma=torch.maximum(floor.sigma, torch.maximum(squares, typical).sqrt_()))
