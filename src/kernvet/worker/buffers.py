"""The worker's named input tensors, which stay at their addresses from call to call."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet.runtime.parcels import duplicate, raw_bytes, same_bytes


def _layout(tensors: Mapping[str, Tensor]) -> list[Any]:
    storages = [t.untyped_storage()._cdata for t in tensors.values()]
    return [
        (
            name,
            t.dtype,
            t.shape,
            t.stride(),
            t.storage_offset(),
            t.requires_grad,
            t.untyped_storage().nbytes(),
            storages.index(s),
        )
        for (name, t), s in zip(tensors.items(), storages, strict=True)
    ]


class Buffers:
    def __init__(self, device: str) -> None:
        self.device = device
        self.live: dict[str, Tensor] = {}
        self._written: dict[str, Tensor] = {}

    def write(self, values: dict[str, Tensor]) -> None:
        """In place where the layouts agree, so that a result cached by address goes stale."""
        if _layout(values) == _layout(self.live):
            for name, value in values.items():
                raw_bytes(self.live[name]).copy_(raw_bytes(value))
                torch.autograd.graph.increment_version(self.live[name])  # a cache that asks is told of the change
        else:
            self.live = duplicate(values, self.device)
        self._written = values

    def changed(self, live: Mapping[str, Tensor]) -> list[str]:
        """By bytes: a kernel's writes do not bump a tensor's version."""
        return [name for name, value in self._written.items() if not same_bytes(value, live[name])]

    def changed_beside(self, live: Mapping[str, Tensor]) -> list[str]:
        """The inputs that are part of a larger tensor whose other elements were written."""
        parts = [n for n, t in self._written.items() if t.nbytes < t.untyped_storage().nbytes() and all(t.stride())]
        if not parts:
            return []
        undone = duplicate({name: tensor.detach() for name, tensor in live.items()}, "cpu")
        for name, value in self._written.items():
            if undone[name].shape == value.shape and all(undone[name].stride()):
                undone[name].copy_(value.detach())
        return [name for name in parts if not torch.equal(raw_bytes(undone[name]), raw_bytes(self._written[name]))]
