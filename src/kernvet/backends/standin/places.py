"""Which tensors would be in the host's memory, so that moving one makes a copy, as it does beside a GPU.

That is known only while something tells of each op, as under `pytest --kernvet`. A tensor of which nothing is known
stays where it is: moving it to the device that it is on already must give the very tensor.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
import torch.utils._device
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_leaves

from kernvet.backends.standin.devices import setting

_on_the_host = WeakSet[UntypedStorage]()
_followed = False


@contextmanager
def followed() -> Iterator[None]:
    """The caller tells `made` of each op."""
    global _followed
    if _followed or not (setting.emulated and setting.follows):
        yield
        return
    _followed = True
    torch.Tensor.cpu = lambda tensor, **options: to_host(tensor, tensor.to(**options))  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        _followed = False
        del torch.Tensor.cpu


def made(storage: UntypedStorage, reads: Iterable[UntypedStorage]) -> None:
    """A factory's is on the host, unless it turns out to have been given a device."""
    if _followed and torch.utils._device.CURRENT_DEVICE is None and all(read in _on_the_host for read in reads):
        _on_the_host.add(storage)


def used_by_a_kernel(storage: UntypedStorage) -> None:
    _on_the_host.discard(storage)


def to_host(source: Any, moved: Any) -> Any:
    if _is_followed(source):
        moved = moved.clone() if moved is source and source.untyped_storage() not in _on_the_host else moved
        _on_the_host.add(moved.untyped_storage())
    return moved


def to_device(source: Any, moved: Any) -> Any:
    """`moved` is what torch returned where it was handed an accelerator; `source` the method's owner, if any."""
    if not _followed or torch.compiler.is_dynamo_compiling():
        return moved
    if moved is source and _is_followed(source) and source.untyped_storage() in _on_the_host:
        moved = source.clone()
    held = [*moved.parameters(), *moved.buffers()] if isinstance(moved, torch.nn.Module) else tree_leaves(moved)
    _on_the_host.difference_update(tensor.untyped_storage() for tensor in held if _is_followed(tensor))
    return moved


def _is_followed(value: Any) -> bool:
    if not _followed or torch.compiler.is_dynamo_compiling() or type(value) not in (Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and torch._C._has_storage(value)
