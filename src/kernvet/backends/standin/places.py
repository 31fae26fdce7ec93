"""Where each tensor would be beside a GPU, so that moving it between host and device makes a copy, as it does there.

That is known only while something tells of each op, as under `pytest --kernvet`. A tensor of which nothing is known is
never copied: moving it to where it is already must give the very tensor.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_leaves

from kernvet.backends.standin.devices import setting


class Place(Enum):
    HOST = auto()
    DEVICE = auto()


defaults = WeakSet[object]()  # the contexts that set a default device. One lives only while it is in force
_places = WeakKeyDictionary[UntypedStorage, Place | None]()
_followed = False


@contextmanager
def followed() -> Iterator[None]:
    """The caller tells `made` of each op."""
    global _followed
    if _followed or not (setting.emulated and setting.follows):
        yield
        return
    _followed, type_as = True, Tensor.type_as
    methods: Any = Tensor
    methods.cpu = lambda tensor, **options: moved(tensor, tensor.to(**options), Place.HOST)
    methods.type_as = lambda tensor, other: moved(tensor, type_as(tensor, other), of(other))
    try:
        yield
    finally:
        _followed = False
        del methods.cpu, methods.type_as


def of(tensor: Any) -> Place | None:
    return _places.get(tensor.untyped_storage()) if _is_followed(tensor) else None


def made(storage: UntypedStorage, reads: Iterable[UntypedStorage]) -> None:
    """A factory's is on the host, unless it turns out to have been given a device."""
    if _followed:
        places = {_places.get(read) for read in reads} or {None if defaults else Place.HOST}
        _places[storage] = Place.DEVICE if Place.DEVICE in places else None if None in places else Place.HOST


def used_by_a_kernel(storage: UntypedStorage) -> None:
    _places[storage] = Place.DEVICE


def moved(source: Any, result: Any, place: Place | None) -> Any:
    """`result` is what torch returned where it was told of that place; `source` the method's owner, if any."""
    if not _followed or torch.compiler.is_dynamo_compiling():
        return result
    if result is source and place and of(source) not in (place, None):
        result = source.clone()
    held = [*result.parameters(), *result.buffers()] if isinstance(result, torch.nn.Module) else tree_leaves(result)
    _places.update((tensor.untyped_storage(), place) for tensor in held if _is_followed(tensor))
    return result


def _is_followed(value: Any) -> bool:
    if not _followed or torch.compiler.is_dynamo_compiling() or type(value) not in (Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and torch._C._has_storage(value)
