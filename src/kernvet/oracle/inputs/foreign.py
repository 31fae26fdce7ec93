"""Whether a reference has a kernel of its own write a tensor. No shadow run follows that."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher
from kernvet.tensors.transport import is_plain, raw_bytes, same_bytes


class ForeignWrites(Watcher):
    """A kernel writes an input, a clone, or a tensor made from a shape alone. Each is watched until an op has it."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.seen, self._waiting = False, ByStorage()
        self._watch(inputs)

    def _watch(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if is_plain(tensor) and tensor.is_floating_point():
                self._waiting[tensor.untyped_storage()] = raw_bytes(tensor).clone()

    def settle(self, tensors: Iterable[Any]) -> None:
        for tensor in filter(is_plain, tensors):
            if (before := self._waiting.pop(tensor.untyped_storage(), None)) is not None:
                now = raw_bytes(tensor)
                self.seen |= len(before) == len(now) and not same_bytes(before, now)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if (known := signature(func)).is_view:
            return func(*args, **(kwargs or {}))
        named = bind(func, args, kwargs)
        reads = [] if known.by_layout else list(tensors_in(named))
        self.settle(reads if known.name != "set" else ())
        returned = func(*args, **(kwargs or {}))
        if not reads or known.name == "clone":
            self._watch(results_of(func, named, returned))
        return returned
