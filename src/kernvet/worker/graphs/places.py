"""Which tensors would be on the device, and which ops would make the host wait for them."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.numerics.ops import signature
from kernvet.runtime.parcels import is_plain

READS = {"_local_scalar_dense", "equal", "allclose", "is_nonzero", "_linalg_check_errors"}
SIZED_BY_VALUES = {
    *("nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
}
READ = "reads a value of a device tensor on the host"


class Places:
    """Of any other tensor, such as a plain attribute that a constructor made, it is not known."""

    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()

    def put(self, tensors: Iterable[Tensor], *, on_device: bool) -> None:
        for tensor in filter(is_plain, tensors):
            self._known[tensor.untyped_storage()] = on_device

    def forget(self, tensor: Tensor) -> None:
        if is_plain(tensor):
            self._known.pop(tensor.untyped_storage(), None)

    def on_device(self, tensor: Tensor) -> bool | None:
        return not tensor.is_cpu or (self._known.get(tensor.untyped_storage()) if is_plain(tensor) else None)


def waits(func: Any, args: Mapping[str, Any]) -> str:
    """How an op on device tensors makes the host wait, if it does."""
    name = signature(func).name
    if name in READS:
        return READ
    if name in SIZED_BY_VALUES or (name == "repeat_interleave" and args.get("output_size") is None):
        return f"asks the device for the size of {name.strip('_2')}'s result"
    return "indexes with a mask, and so asks the device for a size" if _is_masked(name, args) else ""


def _is_masked(name: str, args: Mapping[str, Any]) -> bool:
    if name not in ("index", "index_put", "_index_put_impl"):
        return False
    indices = [index for index in args["indices"] if index is not None]
    # torch makes `x[mask] = 0` a masked_fill, which needs no size.
    fills = name != "index" and len(indices) == 1 and args["values"].numel() == 1 and not args.get("accumulate")
    return not fills and any(index.dtype in (torch.bool, torch.uint8) for index in indices)
