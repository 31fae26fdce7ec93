"""The ops and launches of one call, each with the addresses and scalars that it had."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernvet.backends.launches import Launch
from kernvet.contracts.comparison import NAN_BYTE
from kernvet.core.aborts import NotEmulated
from kernvet.numerics.ops import map_tensors, tensors_in
from kernvet.tensors.transport import raw_bytes
from kernvet.worker.graphs.snapshot import is_ordinary


def _key(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _frozen(tensor: Tensor) -> Tensor:
    """A window of its own on the same memory, which it keeps alive. Rebinding or reshaping the tensor leaves it be."""
    if not is_ordinary(tensor):
        raise NotEmulated("an emulated graph records only ordinary dense tensors")
    frozen = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    frozen.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    frozen = frozen.conj() if tensor.is_conj() else frozen
    return frozen._neg_view() if tensor.is_neg() else frozen


class Tape:
    def __init__(self) -> None:
        self._entries: list[Callable[[], object]] = []
        self._made: dict[int, Tensor] = {}  # by storage: those that the call allocated
        self._literals: dict[int, Tensor] = {}  # those that it filled from Python's numbers
        self._before: dict[int, tuple[Tensor, Tensor]] = {}  # the others that it wrote, and what they held

    def has_written(self, tensor: Tensor) -> bool:
        return _key(tensor) in self._made or _key(tensor) in self._before

    def will_write(self, tensors: Iterable[Tensor]) -> None:
        for tensor in map(_frozen, tensors):
            if not self.has_written(tensor):
                self._before[_key(tensor)] = storage, saved = raw_bytes(tensor), raw_bytes(tensor).clone()
                self._entries += [partial(storage.copy_, saved)] if _key(tensor) in self._literals else []

    def literal(self, tensor: Tensor) -> None:
        self._literals[_key(tensor)] = _frozen(tensor)

    def blank(self, tensor: Tensor) -> None:
        """A graph's memory is shared among its tensors, so a blank one keeps nothing from the last replay."""
        storage = self._made[_key(tensor)] = raw_bytes(_frozen(tensor))
        self._entries.append(lambda: raw_bytes(storage).fill_(NAN_BYTE))
        self._entries[-1]()

    def op(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> None:
        operands, keywords = map_tensors(_frozen, args), {name: map_tensors(_frozen, v) for name, v in kwargs.items()}
        given = {_key(tensor) for tensor in tensors_in([*operands, *keywords.values()])}
        results = [_frozen(tensor) for tensor in tensors_in(returned)]
        fresh = {at: result for at, result in enumerate(results) if _key(result) not in given}
        self._made |= {_key(result): result for result in fresh.values()}
        self._entries.append(partial(_again, partial(func, *operands, **keywords), fresh))

    def launch(self, launch: Launch) -> None:
        self._entries.append(launch.over(_frozen))

    def undo(self) -> None:
        """A real capture executes nothing."""
        with torch.inference_mode():  # in which the call may have made some of them
            for storage, saved in self._before.values():
                storage.copy_(saved)

    def play(self) -> None:
        """The casts of autocast are on the tape already."""
        with torch.inference_mode(), torch._C._DisableAutocast():
            for entry in self._entries:
                entry()


def _again(op: Callable[[], Any], fresh: dict[int, Tensor]) -> None:
    results = list(tensors_in(op()))
    for at, kept in fresh.items():
        kept.copy_(results[at])
