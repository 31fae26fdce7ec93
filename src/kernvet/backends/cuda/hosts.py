"""Tensors that an extension's C++ makes without a device. Beside a GPU they are the host's, and no kernel can use them.

Python's factories always name a device, and so does `x.options()`. A move to the GPU is no op here and cannot be seen,
so a tensor is known to have stayed only during the call that made it, and if no source could have moved it.
"""

import re
import sys
import traceback
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from kernvet.backends import meter, origins
from kernvet.core.aborts import KernelFault
from kernvet.numerics.ops import tensors_in

MOVES = re.compile(r"(?:\.|->)\s*(?:to|cuda|type_as|pin_memory|pinned_memory)\s*\(")

_made = WeakKeyDictionary[UntypedStorage, object]()  # each with the call that made it
_moving = set[bool]()  # for each extension that is loaded, whether its source moves any tensor


def loaded(source: str) -> None:
    _moving.add(MOVES.search(source) is not None)


def allocated(tensor: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """By a factory with these arguments."""
    if _moving and kwargs.get("device") is None and not list(tensors_in(args)):
        _made[tensor.untyped_storage()] = _call()


def touched(kernel: str, addresses: Collection[int]) -> None:
    """Of the storages that a launch has read or written."""
    if any(storage.data_ptr() in addresses and call == _call() for storage, call in _made.items()):
        told = f"{kernel} uses a tensor that the extension made without a device"
        if not any(_moving):
            raise KernelFault(f"{told}, and so in the host's memory. Make it with the `options()` of an input")
        meter.note(meter.current().unchecked, f"{told}, which would crash unless that was moved to the GPU")


def _call() -> object:
    """The instruction at which the user's Python waits for the extension."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(((f.f_code, f.f_lasti) for f in frames if origins.owner(f) is not origins.Owner.FRAMEWORK), None)
