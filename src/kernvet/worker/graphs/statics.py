"""Which calls can share a graph, and the static buffers that their tensors are copied into."""

from collections.abc import Hashable, Mapping
from enum import Enum

import torch
from torch import Tensor

from kernvet.problems.steps import Step
from kernvet.runtime.parcels import duplicate

MODES = (bool, str, Enum, torch.dtype, type(None))


def modes(step: Step) -> Hashable:
    """The arguments that choose a path. An engine keeps a graph for each, whatever its host step does."""
    return frozenset((at, arg) for at, arg in (*enumerate(step.args), *step.kwargs.items()) if isinstance(arg, MODES))


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether a write to one might reach the other."""
    return first.data_ptr() < _end(second) and second.data_ptr() < _end(first)


def _end(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size() if tensor.numel() else 0


def aliases(tensors: Mapping[str, Tensor]) -> tuple[tuple[str, str, int], ...]:
    """The pairs that overlap, and how many bytes apart they start."""
    pairs = ((a, b) for a in tensors for b in tensors if a < b and overlap(tensors[a], tensors[b]))
    return tuple((a, b, tensors[a].data_ptr() - tensors[b].data_ptr()) for a, b in pairs)


def buffers_for(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """They overlap as the tensors do. The others lie apart, since a later call's may be anywhere."""
    groups = {name: {name} for name in tensors}
    for first, second, _ in aliases(tensors):
        groups |= dict.fromkeys(both := groups[first] | groups[second], both)
    copies = (duplicate({name: tensors[name] for name in group}) for group in set(map(frozenset, groups.values())))
    return {name: buffer for copy in copies for name, buffer in copy.items()}


def write(target: Tensor, value: Tensor) -> None:
    once = tuple(slice(None) if stride else slice(1) for stride in target.stride())  # an expanded axis
    target.detach()[once].copy_(value.detach()[once])
