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

    def changed(self) -> list[str]:
        """By bytes: a kernel's writes do not bump a tensor's version."""
        return [name for name, value in self._written.items() if not same_bytes(value, self.live[name])]

    def aliased_by(self, tensor: Tensor) -> list[str]:
        address = tensor.untyped_storage().data_ptr()
        return [
            name for name, held in self.live.items() if held.numel() and held.untyped_storage().data_ptr() == address
        ]
