"""Memory that a candidate has not written holds poison, and the memory around its tensors is watched."""

import ctypes
import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernvet.backends.cuda import hosts
from kernvet.numerics.ops import signature
from kernvet.numerics.shadow import Watcher
from kernvet.problems.model import holdings
from kernvet.tensors.transport import custom_kernel, duplicate, is_plain, moved, raw_bytes, same_bytes

FILLED = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full", "clone"}
BAND_BYTES = 4096  # on each side; it keeps the allocator's alignment
# Each band has the next of these bytes, or a copy that overruns two buffers alike would go unseen. As floats they are
# large and finite, so that reading a band shows too.
BAND_FILLS = range(0x51, 0x5B)


# The worker's named input tensors, which stay at their addresses from call to call.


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
        """They are kept on the device, where a call's inputs are then held against them."""
        self._written = moved(values, self.device)
        if not self.refill(self._written):
            self.live = duplicate(self._written)

    def refill(self, values: Mapping[str, Tensor]) -> bool:
        """In place, if the layouts agree, so that a result cached by address goes stale."""
        if agree := _layout(values) == _layout(self.live):
            for name, value in values.items():
                raw_bytes(self.live[name]).copy_(raw_bytes(value))
                torch.autograd.graph.increment_version(self.live[name])  # a cache that asks is told of the change
        return agree

    def changed(self, live: Mapping[str, Tensor]) -> list[str]:
        """By bytes: a kernel's writes do not bump a tensor's version."""
        return [name for name, value in self._written.items() if not same_bytes(value, live[name])]

    def changed_beside(self, live: Mapping[str, Tensor]) -> list[str]:
        """The inputs that are part of a larger tensor whose other elements were written."""
        parts = [n for n, t in self._written.items() if t.nbytes < t.untyped_storage().nbytes() and all(t.stride())]
        if not parts:
            return []
        undone = duplicate({name: tensor.detach() for name, tensor in live.items()})
        for name, value in self._written.items():
            if undone[name].shape == value.shape and all(undone[name].stride()):
                undone[name].copy_(value.detach())
        return [name for name in parts if not torch.equal(raw_bytes(undone[name]), raw_bytes(self._written[name]))]


# The bands around tensors, and the poison in new ones.


class Guards:
    most_buffers: float = 256  # beyond these, the oldest buffer is checked and let go
    most_bytes: float = 2**30

    def __init__(self) -> None:
        self._watched: deque[tuple[str, Tensor, int]] = deque()
        self._fills, self._bytes = itertools.cycle(BAND_FILLS), 0
        self._found: list[tuple[str, str]] = []

    def around(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Copies with the same strides, offsets and aliases, whose storages lie between two bands."""
        storages: dict[int, torch.UntypedStorage] = {}
        copies = {}
        for name, tensor in tensors.items():
            if (key := tensor.untyped_storage()._cdata) not in storages:
                storages[key] = self._storage(name, raw_bytes(tensor))
            copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            copy.set_(storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
            copies[name] = copy.requires_grad_(tensor.requires_grad)
        return copies

    def _storage(self, name: str, content: Tensor) -> Any:
        if not len(content):
            return content.untyped_storage()
        while self._watched and (len(self._watched) >= self.most_buffers or self._bytes > self.most_bytes):
            self._check_oldest()
        whole = content.new_full((len(content) + 2 * BAND_BYTES,), fill := next(self._fills))
        whole[BAND_BYTES:-BAND_BYTES] = content
        self._watched.append((name, whole, fill))
        self._bytes += len(whole)
        return whole.untyped_storage()[BAND_BYTES : BAND_BYTES + len(content)]

    def _check_oldest(self) -> None:
        name, whole, fill = self._watched.popleft()
        self._bytes -= len(whole)
        self._found += _breaches(name, whole, fill)

    def breached(self) -> list[tuple[str, str]]:
        while self._watched:
            self._check_oldest()
        return self._found


def _breaches(name: str, whole: Tensor, fill: int) -> Iterator[tuple[str, str]]:
    ends = (whole if whole.is_cpu else torch.cat([whole[:BAND_BYTES], whole[-BAND_BYTES:]])).numpy(force=True)
    for side, band in (("past its end", ends[-BAND_BYTES:]), ("before its start", ends[:BAND_BYTES])):
        if written := BAND_BYTES - band.tobytes().count(fill):
            yield name, f"{written:,} bytes {side} were overwritten"


class WeightGuards(Guards):
    """For the life of a model, which may keep their addresses. What it has kept of the old ones stays valid.

    Only parameters: a model may write a buffer, or resize it.
    """

    most_buffers = most_bytes = math.inf

    def __init__(self, model: Any = None) -> None:
        super().__init__()
        held = {name: t for name, _, t in holdings(model) if type(t) is torch.nn.Parameter and is_plain(t)}
        self._old = {name: t.detach() for name, t in held.items() if not (t.is_cpu or t.is_conj() or t.is_neg())}
        for name, copy in self.around(self._old).items():
            held[name].data = copy

    def breached(self) -> list[tuple[str, str]]:
        """Since it was last asked."""
        found = [(f"its weight {name}", how) for watched in self._watched for name, how in _breaches(*watched)]
        for _, whole, fill in self._watched if found else ():
            whole[:BAND_BYTES] = whole[-BAND_BYTES:] = fill
        return found


class Allocations(Watcher):
    """Also covers what a C++ extension allocates through torch."""

    def __init__(self, fill: int, guards: Guards | None) -> None:
        super().__init__()
        self.fill, self.guards = fill, guards

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if kernel := custom_kernel(func, args, kwargs):
            with self:  # a custom op, whose own allocations would go unseen
                return kernel()
        made, known = func(*args, **(kwargs or {})), signature(func)
        if known.written or not (known.is_empty or known.name in FILLED) or not is_plain(made):
            return made
        if known.is_empty:
            raw_bytes(made).fill_(self.fill)
        if self.guards is not None and type(made) is Tensor and not made.is_conj():
            name = f"its {known.name}() of shape {list(made.shape)}"
            made = self.guards.around({name: made})[name]
        hosts.allocated(made, args, kwargs or {})
        if made.is_cuda and not torch.cuda.is_current_stream_capturing():
            torch.cuda.current_stream().synchronize()  # or our fill could land after a write from another stream
        return made


@cache
def _junk_flag() -> ctypes.c_bool:
    """torch's own debugging switch. Where a build lacks it, a flag that nothing reads."""
    with suppress(OSError, ValueError):
        library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
        return ctypes.c_bool.in_dll(library, "FLAGS_caffe2_cpu_allocator_do_junk_fill")
    return ctypes.c_bool()


@contextmanager
def junk_on_the_host() -> Iterator[None]:
    """Every new CPU tensor starts as JUNK_WORD, in compiled code too, so that no fault turns on the allocator."""
    flag = _junk_flag()
    before, flag.value = flag.value, True
    try:
        yield
    finally:
        flag.value = before
