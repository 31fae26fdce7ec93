"""Masks with long runs, and rows with one element that differs from the rest.

A mask that the problem draws is not edited. Its draws are steered and `get_inputs` runs again, so whatever that does
to them still holds: a triangle, a prefix, a first column, a fixed count.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.formats import is_discrete
from kernvet.numerics.ops import bind, signature
from kernvet.numerics.shadow import Watcher
from kernvet.oracle.inputs.provenance import DRAWS, Origin

LEAST_ELEMENTS = 4
RUN = 3 / 4  # of a row
AXES = 3  # that a run may lie along, from the last
# Whether a run is at the end, and whether it has the higher value. Which value hides an element is not known.
CASES = {
    "mask-start": (False, False),
    "mask-end": (True, False),
    "mask-start-inverse": (False, True),
    "mask-end-inverse": (True, True),
}


@dataclass(frozen=True)
class Runs:
    at_end: bool
    high: bool
    axis: int  # among those longer than 1, from the last
    spares_first: bool  # under a causal mask, the first query has no other key

    @property
    def label(self) -> str:
        return f"a long run at the {'end' if self.at_end else 'start'} of each row, and rows with one odd element"

    def on(self, like: Tensor, low: Any, high: Any) -> Tensor:
        """Each row has both values."""
        if not (axes := [axis for axis, n in enumerate(like.shape) if n > 1][::-1]):
            return like
        axis = axes[min(self.axis, len(axes) - 1)]
        shape, length = like.movedim(axis, -1).shape, like.shape[axis]
        rows, run = torch.arange(like.numel() // length, device="cpu"), int(RUN * length)
        dice = torch.Generator().manual_seed(length)  # the draws that follow must not change
        odd = torch.rand(len(rows), length, generator=dice, device="cpu") < 1 / 2
        odd[:, :run] = odd[(rows + self.at_end) % 2 == 1] = False
        odd[rows, length - 1 - rows // 2 % (length - run)] = True
        odd = odd.flip(1) if self.at_end else odd
        odd[:, 0] |= self.spares_first
        lows = (odd == self.high).view(shape).movedim(-1, axis).to(like.device)
        return torch.where(lows, torch.full_like(like, low), torch.full_like(like, high))


def forms(name: str, dimensions: int) -> Iterator[Runs]:
    """Best first."""
    for axis in range(min(AXES, dimensions)):
        yield from (Runs(*CASES[name], axis, spares_first) for spares_first in (False, True))


def levels(tensor: Tensor) -> tuple[float, float] | None:
    """If it has no more than two values."""
    if (
        tensor.numel() < LEAST_ELEMENTS
        or tensor.is_complex()
        or (tensor.is_floating_point() and is_discrete(tensor.dtype))
    ):
        return None
    values = tensor.detach().double()
    low, high = float(values.min()), float(values.max())
    return (low, high) if ((values == low) | (values == high)).all() else None


def draws_behind(key: str, tensors: Mapping[str, Tensor], origins: Mapping[str, Origin]) -> frozenset[int]:
    """The random ops that decide a mask, or where an input is minus infinity, and that make no input's numbers."""
    tensor, origin = tensors[key], origins[key]
    if origin.kept or not origin.causes:
        return frozenset()
    if levels(tensor) is None:
        real = tensor.is_floating_point() and not is_discrete(tensor.dtype)
        return origin.causes - origin.draws if real and (tensor == -math.inf).any() else frozenset()
    inner = (n for n, t in tensors.items() if t.is_floating_point() and origins[n].draws <= origin.causes)
    return origin.causes.difference(*(origins[name].draws for name in inner if levels(tensors[name]) is None))


class Steering(Watcher):
    """Gives some random ops, numbered as `Tracer` does, a result that they could have had."""

    def __init__(self, draws: Collection[int], runs: Runs) -> None:
        super().__init__()
        self.draws, self.runs, self._passed = draws, runs, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        drawn, known = func(*args, **(kwargs or {})), signature(func)
        self._passed += known.is_random
        if not (known.is_random and self._passed in self.draws and known.name in {*DRAWS, "bernoulli"} - {"randperm"}):
            return drawn
        named = bind(func, args, kwargs)
        if not drawn.numel() or drawn.is_complex():
            return drawn
        ends = (named.get("low", 0), named["high"] - 1) if "high" in named else (drawn.min().item(), drawn.max().item())
        steered = self.runs.on(drawn, *ends)
        if known.name == "bernoulli" and isinstance(
            odds := named.get("p", None if known.written else named["self"]), Tensor
        ):
            steered = torch.where((odds > 0) & (odds < 1), steered, drawn)
        return drawn.copy_(steered)
