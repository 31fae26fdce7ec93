"""Whether a reference has a kernel of its own compute with floats. No shadow run follows that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from kernvet.backends import launches
from kernvet.backends.overrides import fill_with_junk
from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher
from kernvet.tensors.transport import is_plain, raw_bytes, same_bytes


class ForeignWrites(Watcher):
    """A Triton launch is heard. Other kernels show by what they write, since their arguments cannot be seen.

    They write an input, a clone, or a tensor made from a shape alone, and each is watched until an op has it. Or they
    write a buffer that outlives the call. That holds the last call's answer, so only a call on other values shows it.
    """

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        super().__init__()
        self.seen, self._in_an_op = False, False
        self._known = ByStorage()  # each input and each op's result, with its bytes while it is watched
        self._natives = Counter[str]()  # that were entered, and did not turn out to be custom ops
        self.suspects = ByStorage()  # that no op has made and a native function could reach, with their bytes
        for tensor in _floats(inputs):
            self._known[tensor.untyped_storage()] = raw_bytes(tensor).clone()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self, launches.heard_by(self):
            yield

    def settle(self, tensors: Iterable[Any]) -> None:
        for tensor in _floats(tensors):
            if (storage := tensor.untyped_storage()) not in self._known:
                if any(self._natives.values()) and storage not in self.suspects:
                    self.suspects[storage] = raw_bytes(tensor).clone()
            elif (before := self._known[storage]) is not None:
                now, self._known[storage] = raw_bytes(tensor), None
                self.seen |= len(before) == len(now) and not same_bytes(before, now)

    def settle_suspects(self) -> None:
        """After a call on other values."""
        for storage, before in self.suspects.items():
            self.seen |= storage not in self._known and not same_bytes(before, before.new_empty(0).set_(storage))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if (known := signature(func)).is_view:
            return func(*args, **(kwargs or {}))
        if not known.is_aten:  # a shadow run knows that it cannot follow this one
            del self._natives[launches.native_op(func)]
        named = bind(func, args, kwargs)
        reads = [] if known.by_layout else list(tensors_in(named))
        self.settle(reads if known.name != "set" else ())
        self._in_an_op = True
        try:
            returned = func(*args, **(kwargs or {}))
        finally:
            self._in_an_op = False
        for result in _floats(results_of(func, named, returned)):
            if known.is_empty:  # or it may hold the very bytes that a kernel is about to write
                fill_with_junk(result)
            watched = not reads or known.name == "clone"
            self._known[result.untyped_storage()] = raw_bytes(result).clone() if watched else None
        return returned

    @contextmanager
    def triton(self, launch: launches.Launch) -> Iterator[None]:
        self.seen |= not self._in_an_op and bool(_floats(launch.tensors))
        yield

    def enter(self, function: str) -> None:
        self._natives[function] += not self._in_an_op

    def leave(self) -> None:
        """What it wrote shows when that is read."""

    def pointer(self, tensor: Any, by: str) -> None:
        """`Uses` hears of it."""


def _floats(values: Iterable[Any]) -> list[Tensor]:
    return [value for value in values if is_plain(value) and value.is_floating_point()]
