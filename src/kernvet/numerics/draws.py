"""Follows a reference's random draws to its outputs, and puts chosen values in their place."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.numerics.ops import bind, products, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher

COINS = {"bernoulli", "native_dropout"}
UNIFORMS = {"rand", "rand_like", "uniform"}
INTEGERS = {"randint", "randint_like"}
OP_WORK = 4000  # what an op costs whatever its size, in elements
DRAW_WORK = 15  # elements, for each that is drawn or sorted

Quantiles = Callable[[int, int], Tensor]  # for so many draws from this one on: 0 is a draw's least value, 1 its most


class Source(IntEnum):
    """What a tensor's values depend on."""

    NONE = 0
    SETTABLE = 1  # coins and uniform numbers
    OTHER = 2


def is_a_draw(name: str) -> bool:
    """Whether an aten op of this name is there to draw. Attention and recurrent layers only may."""
    packet = getattr(torch.ops.aten, name, None)
    forms = [signature(getattr(packet, form)) for form in packet.overloads()] if packet else []
    return any(form.is_random and not {"dropout_p", "dropout"} & {*form.positional} for form in forms)


class Draws(Watcher):
    """For one run. With `ties`, a sort puts the first of equal scores first (1) or last (-1)."""

    def __init__(self, quantiles: Quantiles | None = None, ties: int = 0) -> None:
        super().__init__()
        self._quantiles, self._ties, self._sources = quantiles, ties, ByStorage()
        self.count, self.work = 0, 0.0  # of the draws that can be set; of all ops, in elements
        self.uniform = False  # some of those have more than two values
        self.grain = 0.0  # the coarsest step of those that are floats
        self.ranks = False  # it sorts, or takes the largest
        self.seeds: set[int] = set()  # of the generators that it drew from
        self._escaped = False  # Python has read a random value

    def source(self, tensor: Tensor) -> Source:
        return Source.OTHER if self._escaped else self._sources.get(tensor.untyped_storage(), Source.NONE)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known, returned = signature(func), func(*args, **(kwargs or {}))
        if known.is_view:
            return returned
        named = {**known.defaults, **bind(func, args, kwargs)}
        results = [t for t in results_of(func, named, returned) if t.layout == torch.strided]
        reads = [t for t in tensors_in(named) if t.layout == torch.strided]
        source = Source.NONE if known.by_layout else max(map(self.source, reads), default=Source.NONE)
        self._escaped |= bool(source) and not results
        draws = known.is_random and named.get("dropout_p") != 0 and named.get("train") is not False
        if draws:
            source = max(source, self._drawn(known.name, named, results))
        elif known.name in ("sort", "topk") and not named.get("stable") and reads[0].dim():
            self.ranks = True
            if self._ties:
                self._reorder(named, results[1])
        for tensor in results if source else ():
            self._sources[tensor.untyped_storage()] = max(source, self.source(tensor))
        made, slow = sum(t.numel() for t in results), draws or known.name in ("sort", "topk")
        size = max([made, *(t.numel() for t in reads)])
        self.work += OP_WORK + size * (DRAW_WORK if slow else 1) + products(func, named, made)
        return returned

    def _drawn(self, name: str, named: dict[str, Any], results: list[Tensor]) -> Source:
        self.seeds.add((named.get("generator") or torch.default_generator).initial_seed())
        if name not in COINS | UNIFORMS | INTEGERS or results[0].is_complex():
            return Source.OTHER
        drawn = results[-1]
        if self._quantiles:
            with _disable_current_modes():  # to a shadow run, the values are given
                quantiles = self._quantiles(self.count, drawn.numel()).to(drawn.device).view(drawn.shape)
                values = _at(quantiles, name, named, drawn.dtype)
            drawn.copy_(values)
            if name == "native_dropout":
                results[0].copy_(named["input"] * drawn * (1 / (1 - named["p"]) if named["p"] < 1 else 0.0))
        self.count, self.uniform = self.count + drawn.numel(), self.uniform or name not in COINS
        self.grain = max(self.grain, torch.finfo(drawn.dtype).eps / 2 if name in UNIFORMS else 0.0)
        return Source.SETTABLE

    def _reorder(self, named: dict[str, Any], indices: Tensor) -> None:
        scores, axis = named["self"], named["dim"]
        descending = bool(named.get("descending") or named.get("largest"))
        order = (scores if self._ties > 0 else scores.flip(axis)).argsort(dim=axis, descending=descending, stable=True)
        order = order if self._ties > 0 else scores.shape[axis] - 1 - order
        indices.copy_(order.narrow(axis, 0, indices.shape[axis]))


def _at(quantiles: Tensor, name: str, named: dict[str, Any], dtype: torch.dtype) -> Tensor:
    """Only values that the op can give."""
    if name in COINS:
        chance = named["self"] if named.get("p") is None else named["p"]
        chance = torch.as_tensor(1 - chance if name == "native_dropout" else chance).to(quantiles)
        return ((quantiles > 1 - chance) | (chance >= 1)).to(dtype)
    if name in INTEGERS:
        low, high = named.get("low") or 0, int(named["high"])
        inner = (quantiles * (high - low)).clamp(max=2.0**62).long() + low
        return torch.where(quantiles >= 1, high - 1, inner).to(dtype)
    low, high = named.get("from", 0.0), named.get("to", 1.0)
    return (low + (high - low) * quantiles.clamp(max=1 - torch.finfo(dtype).eps / 2)).to(dtype)
