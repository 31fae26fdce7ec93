"""Tensors between processes: raw storages in a file, and each tensor's dtype, shape, stride and offset as JSON.

This keeps every dtype, layout and alias, and reading it runs nothing.
"""

import ctypes
import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernvet.core.codec import Blob, Garbled
from kernvet.core.protocol import Packed, Placement
from kernvet.numerics.ops import tensors_in

_Bytes = ctypes.c_char * 2**48  # one type for every length, since making a type takes longer than a small copy
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def _memory(storage: torch.UntypedStorage) -> memoryview:
    return memoryview(_Bytes.from_address(storage.data_ptr())).cast("B")[: storage.nbytes()]


def pack(tensors: Mapping[str, Tensor]) -> Packed:
    return pack_each([tensors])[0]


def pack_each(groups: Sequence[Mapping[str, Tensor]]) -> list[Packed]:
    """In one blob."""
    blob = Blob()
    return [Packed(_append(blob, tensors), blob) for tensors in groups]


def _append(blob: Blob, tensors: Mapping[str, Tensor]) -> dict[str, Placement]:
    storages, entries, end = dict[int, tuple[int, int]](), {}, blob.size
    tensors = {name: t.resolve_conj().resolve_neg() for name, t in tensors.items()}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = end, storage.nbytes()
            end += _write(blob, end, storage.cpu())
        dtype, offset = str(tensor.dtype).removeprefix("torch."), int(tensor.storage_offset())
        entries[name] = Placement(
            storages[storage._cdata], dtype, offset, tensor.shape, tensor.stride(), tensor.requires_grad
        )
    return entries


def _write(blob: Blob, start: int, storage: torch.UntypedStorage) -> int:
    done = 0
    while done < storage.nbytes():
        done += os.pwrite(blob.descriptor, _memory(storage)[done:], start + done)
    return done


def unpack(packed: Packed) -> dict[str, Tensor]:
    """Raises Garbled if the placements do not describe the blob: a worker wrote both."""
    storages: dict[tuple[int, int], Tensor] = {}  # a tensor on each
    tensors, blob = {}, packed.blob
    try:
        size = blob.size
        for name, entry in packed.placements.items():
            (start, length), dtype = entry.storage, getattr(torch, entry.dtype)
            offset, shape, stride = entry.offset, entry.shape, entry.stride
            if min(start, length) < 0 or start + length > size:
                raise Garbled
            if (start, length) not in storages and not offset and _span(shape, stride) * dtype.itemsize == length:
                tensor = torch.empty_strided(shape, stride, dtype=dtype, device="cpu")  # as is usual, and quickest
                storages[start, length] = _filled(tensor, blob, start)
            else:
                if (start, length) not in storages:
                    storages[start, length] = _filled(torch.empty(length, dtype=torch.uint8, device="cpu"), blob, start)
                flat = raw_bytes(storages[start, length])[: length // dtype.itemsize * dtype.itemsize].view(dtype)
                tensor = flat.as_strided(shape, stride, offset).detach()
            tensors[name] = tensor.requires_grad_() if entry.requires_grad else tensor
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError, OSError) as error:
        raise Garbled from error
    return tensors


def _span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """In elements, from the first to the last."""
    return 1 + sum((length - 1) * step for length, step in zip(shape, stride, strict=True)) if all(shape) else 0


def span(tensor: Tensor) -> range:
    """The addresses from its first byte to its last."""
    return range(tensor.data_ptr(), tensor.data_ptr() + _span(tensor.shape, tensor.stride()) * tensor.itemsize)


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def _filled(tensor: Tensor, blob: Blob, start: int) -> Tensor:
    """With `preadv`, not a mapping: a mapped file that shrinks kills its reader."""
    storage, done = tensor.untyped_storage(), 0
    while done < storage.nbytes():
        read = os.preadv(blob.descriptor, [_memory(storage)[done:]], start + done)
        if not read:
            raise Garbled
        done += read
    return tensor


def digest(tensors: Mapping[str, Tensor]) -> str:
    """Of where they lie in their storages, and of all the bytes of those."""
    hashed = hashlib.sha256()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().cpu()
        hashed.update(f"{name} {tensor.dtype} {tensor.storage_offset()} {tensor.shape} {tensor.stride()}".encode())
        hashed.update(_memory(storage) if storage.nbytes() else b"")
    return hashed.hexdigest()


def is_plain(value: Any) -> bool:
    """An ordinary tensor, with values."""
    if not isinstance(value, Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    return value.layout == torch.strided and not (value.is_meta or value.is_quantized or value.is_nested)


def raw_bytes(tensor: Tensor) -> Tensor:
    """The whole storage behind a tensor."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def duplicate(tensors: Mapping[str, Tensor], device: str | None = None) -> dict[str, Tensor]:
    """Copies that keep strides, offsets and shared storages."""
    storages: dict[int, Tensor] = {}
    copies = {}
    for name, tensor in tensors.items():
        source = tensor.resolve_conj().resolve_neg()
        key = tensor.untyped_storage()._cdata if source is tensor else id(tensor)
        if key not in storages:
            storages[key] = raw_bytes(source).to(device or source.device, copy=True)
        copy = torch.empty(0, dtype=source.dtype, device=storages[key].device)
        copy.set_(storages[key].untyped_storage(), source.storage_offset(), source.shape, source.stride())
        copies[name] = copy.requires_grad_(tensor.requires_grad)
    return copies


def moved(tensors: Mapping[str, Tensor], device: str) -> dict[str, Tensor]:
    """As `duplicate`, but those that are there already are not copied."""
    kind = device.partition(":")[0]
    return {**tensors, **duplicate({name: t for name, t in tensors.items() if t.device.type != kind}, device)}


def same_bytes(first: Tensor, second: Tensor) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if _lies_plain(first) and _lies_plain(second):  # torch compares one element at a time
        return not _memcmp(first.data_ptr(), second.data_ptr(), first.nbytes)
    place = second.device if first.is_cpu else first.device
    return torch.equal(*_words([_dense_bytes(t.to(place)) for t in (first, second)]))


def _lies_plain(tensor: Tensor) -> bool:
    """Its values are its bytes, in order, in this process's memory."""
    if type(tensor) is not Tensor or not (tensor.is_cpu and is_plain(tensor) and tensor.is_contiguous()):
        return False
    end = tensor.storage_offset() * tensor.element_size() + tensor.nbytes
    lazy = tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()
    return not lazy and tensor.numel() > 0 and end <= tensor.untyped_storage().nbytes()


def _words(pair: list[Tensor]) -> list[Tensor]:
    """Both or neither."""
    aligned = all(len(data) and not (len(data) % 8 or data.storage_offset() % 8) for data in pair)
    return [data.view(torch.int64) for data in pair] if aligned else pair


def _dense_bytes(tensor: Tensor) -> Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


def custom_kernel(
    func: Any, args: tuple[Any, ...], kwargs: Any, torchs: Collection[str] = ("aten", "prims")
) -> Callable[[], Any] | None:
    """The call of a custom op's own kernel. A mode that is entered again around it sees the ops inside.

    None for an op of one of the namespaces `torchs`, and unless its tensors are all ordinary and on one device.
    """
    if func.namespace in torchs:
        return None
    tensors = list(tensors_in([*args, *(kwargs or {}).values()]))
    devices = {tensor.device.type for tensor in tensors}
    if len(devices) != 1 or not all(is_plain(t) and type(t) in (Tensor, torch.nn.Parameter) for t in tensors):
        return None
    if not (backend := getattr(torch._C.DispatchKey, torch._C._dispatch_key_for_device(devices.pop()), None)):
        return None
    return partial(func.redispatch, torch._C.DispatchKeySet(backend), *args, **(kwargs or {}))


def padded(tensor: Tensor, rows: int, fill: float) -> Tensor:
    """A batch, filled up to the size that a graph was captured for."""
    whole = tensor.new_full((rows, *tensor.shape[1:]), fill)
    whole[: len(tensor)] = tensor.detach()
    return whole
