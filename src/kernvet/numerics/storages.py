"""A second value for every element of a tensor, kept by storage so that views and in-place writes share it."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kernvet.numerics.formats import widest

ByStorage = WeakKeyDictionary[torch.UntypedStorage, Any]  # storages, unlike tensors, compare by identity


def whole_storage(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def _same_window(flat: Tensor, tensor: Tensor) -> Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Shadows:
    """The float64 value of each float tensor. A complex tensor and its real view share one."""

    def __init__(self) -> None:
        self._flat = ByStorage()

    def view(self, tensor: Tensor) -> Tensor:
        storage, part = tensor.untyped_storage(), _real_dtype(tensor.dtype)
        held, flat = self._flat.get(storage, (None, None))
        if held != part or flat.numel() != storage.nbytes() // part.itemsize:
            flat = whole_storage(tensor, part).to(torch.float64, copy=True)
            self._flat[storage] = (part, flat)
        if tensor.is_complex():
            flat = flat[: len(flat) // 2 * 2].view(widest(tensor.dtype))
        window = _same_window(flat, tensor)
        window = window.conj() if tensor.is_conj() else window
        return window._neg_view() if tensor.is_neg() else window

    def forget(self, tensor: Tensor) -> None:
        self._flat.pop(tensor.untyped_storage(), None)


def _real_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


class Tags:
    """An int64 tag for each element of some integer tensors; 0 is no tag."""

    def __init__(self) -> None:
        self._flat = ByStorage()

    def get(self, tensor: Tensor) -> Tensor | None:
        held, flat = self._flat.get(tensor.untyped_storage(), (None, None))
        fits = held == tensor.dtype and flat.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
        return _same_window(flat, tensor) if fits else None

    def put(self, tensor: Tensor, tags: Tensor) -> None:
        window = self.get(tensor)
        if window is None:
            flat = torch.zeros_like(whole_storage(tensor, tensor.dtype), dtype=torch.int64)
            self._flat[tensor.untyped_storage()] = (tensor.dtype, flat)
            window = _same_window(flat, tensor)
        window.copy_(tags)

    def clear(self, tensor: Tensor) -> None:
        if (window := self.get(tensor)) is not None:
            window.zero_()
