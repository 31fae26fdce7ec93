"""What may vary of one call's arguments."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.ops import signature, tensors_in
from kernvet.numerics.shadow import Watcher
from kernvet.problems.calls import axes
from kernvet.problems.calls.likeness import Law, law_of
from kernvet.problems.calls.models import model_of, module_of
from kernvet.problems.calls.relations import computed_from
from kernvet.problems.calls.surroundings import Surroundings
from kernvet.runtime.parcels import duplicate
from kernvet.runtime.seeding import derive
from kernvet.runtime.trees import Arguments


class Variation:
    """`fixed` says why no tensor is drawn afresh, if none is."""

    def __init__(self, kernel: Any, reference: Any, given: Arguments, device: str, redraw: bool) -> None:
        self.tensors = tensors = given.tensors
        self.laws = _laws(tensors) if redraw else {}
        self.fixed = "redraw=False" if not redraw else "" if self.laws else "none looks like independent random draws"
        self.fixed = self.fixed or _held_aside(kernel, reference, tensors) or _unread(reference, given, device)
        self.laws = {} if self.fixed else self.laws
        uniform = (name for name in _alone(tensors) if tensors[name].is_floating_point() and is_constant(tensors[name]))
        self._remade = [name for name in (*self.laws, *uniform) if _is_dense(tensors[name])] if self.laws else []
        around = Surroundings(kernel, reference, given.build())
        self.lengths = axes.free_lengths(tensors, self._remade, around)

    def draw(self, seed: int, lengths: Mapping[int, int]) -> dict[str, Tensor]:
        """`lengths` has the new length for each of the given ones that changes."""
        tensors = duplicate(self.tensors)
        for name, tensor in self.tensors.items():
            if name in self._remade and (shape := [lengths.get(n, n) for n in tensor.shape]) != list(tensor.shape):
                made = torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device="cpu")
                tensors[name] = made.fill_(tensor.detach().flatten()[0]).requires_grad_(tensor.requires_grad)
            if name in self.laws:
                tensors[name].detach().copy_(self.laws[name].draw(tuple(tensors[name].shape), derive(seed, name)))
        return tensors


def is_constant(tensor: Tensor) -> bool:
    return bool(tensor.numel()) and bool((tensor == tensor[(0,) * tensor.dim()]).all())


def _is_dense(tensor: Tensor) -> bool:
    return tensor.permute(tensor.dim_order()).is_contiguous()


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _alone(tensors: Mapping[str, Tensor]) -> list[str]:
    counts = Counter(map(_storage, tensors.values()))
    return [name for name, tensor in tensors.items() if counts[_storage(tensor)] == 1 and all(tensor.stride())]


def _laws(tensors: Mapping[str, Tensor]) -> dict[str, Law]:
    laws = {name: law for name in _alone(tensors) if (law := law_of(tensors[name]))}
    real = [name for name, tensor in tensors.items() if not tensor.is_complex() and not is_constant(tensor)]
    pairs = [pair for pair in itertools.permutations(real, 2) if laws.keys() & pair]
    related = {name for a, b in pairs if computed_from(tensors[a], tensors[b]) for name in (a, b)}
    return {name: law for name, law in laws.items() if name not in related}


def _held_aside(kernel: Any, reference: Any, tensors: Mapping[str, Tensor]) -> str:
    """A kernel that was handed repacked weights, or statistics of its input, beside the arguments."""
    theirs, ours = Surroundings(kernel), Surroundings(reference)
    known = {_storage(tensor) for tensor in (*ours.tensors, *ours.weights)}
    held = theirs.tensors + ([] if ours.modules or module_of(kernel) is not None else theirs.weights)
    if any(_storage(tensor) not in known for tensor in held):
        return "the kernel holds a tensor that the reference does not, which may have been made from them"
    return ""


class _Reads(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if not signature(func).is_view:
            read = tensors_in([*args, *(kwargs or {}).values()])
            self.storages |= {_storage(tensor) for tensor in read if tensor.layout == torch.strided}
        return func(*args, **(kwargs or {}))


def _unread(reference: Any, given: Arguments, device: str) -> str:
    """An argument for the kernel alone, such as a saved statistic, must go on agreeing with the others."""
    tensors, model, reads = duplicate(given.tensors, device), model_of(reference), _Reads()
    args, kwargs = Arguments(given.frame, tensors).build()
    try:
        with torch.no_grad(), reads:
            model(*args, **kwargs)
    except Exception:  # the oracle will say where
        return "the reference raises"
    unread = any(_storage(t) not in reads.storages and (t.numel() == 1 or not is_constant(t)) for t in tensors.values())
    return "the reference ignores one of them, which may have been made from the others" if unread else ""
