"""Whether a call's outputs were finished when it returned, and not left to a thread, a stream or their first reader."""

import ctypes
import sys
import threading
import time
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kernvet.process import blame
from kernvet.tensors.transport import is_plain, same_bytes
from kernvet.tensors.trees import leaves

JOIN_SECONDS = 0.25  # for the threads that a call started; a pool's never end
QUIET_SECONDS = 0.002  # a sleep in which the process uses next to no CPU shows that its threads have stopped
MOST_WAITS = 100  # a thread that spins is never quiet
LATE = "{} was still being written after the call had returned, by {}"
LAZY = "{} is a {}, a tensor subclass whose values are computed when they are read"


class Late(NamedTuple):
    message: str
    deliberate: bool  # else it may be a stream that was not joined, which is a slip


class Promptness:
    """Made before a call."""

    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._early: list[tuple[str, Tensor, Tensor | None]] = []

    def returned(self, value: Any, root: str) -> None:
        """At once after the call, ahead of any synchronisation."""
        threaded = len(sys._current_frames()) > 1
        for name, leaf in leaves(value, root):
            if isinstance(leaf, Tensor) and (
                _is_users_own(leaf) or (is_ordinary(leaf) and (threaded or not leaf.is_cpu))
            ):
                self._early.append((name, leaf, None if _has_no_values(leaf) else frozen(leaf)))

    def late(self) -> Late | None:
        """The evidence, once the device has been synchronised."""
        if self._early and len(sys._current_frames()) > 1:
            self._let_threads_finish()
        for name, leaf, early in self._early:
            if early is not None and same_bytes(early, frozen(leaf.detach().clone())):
                continue
            if _is_users_own(leaf):
                return Late(LAZY.format(name, type(leaf).__name__), True)
            writer = "another thread" if leaf.is_cpu else "a stream or thread that it did not wait for"
            return Late(LATE.format(name, writer), leaf.is_cpu)
        return None

    def _let_threads_finish(self) -> None:
        deadline = time.monotonic() + JOIN_SECONDS
        for thread in set(threading.enumerate()) - self._threads:
            if not isinstance(thread, threading._DummyThread):
                thread.join(max(0.0, deadline - time.monotonic()))
        for _ in range(MOST_WAITS):
            before = time.process_time()
            time.sleep(QUIET_SECONDS)
            if time.process_time() - before < QUIET_SECONDS / 4:
                return


def is_ordinary(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and is_plain(value)


def _is_users_own(tensor: Tensor) -> bool:
    """A subclass that the candidate defines. A library's, or the problem's, is charged for its reading when timed."""
    home = sys.modules.get(type(tensor).__module__)
    own = blame.is_users(getattr(home, "__file__", None) or "<none>")
    return own and type(tensor).__module__ not in ("kernvet_problem", "kernvet_suite")


def _has_no_values(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def frozen(tensor: Tensor) -> Tensor:
    """A dense, plain copy. Where that is a copy of bytes on the CPU, no Python thread can run meanwhile."""
    with torch._C.DisableTorchFunction():
        if not (tensor.is_cpu and tensor.numel() and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
            return Tensor.clone(Tensor.detach(tensor), memory_format=torch.contiguous_format)
        held = bytearray((ctypes.c_char * tensor.nbytes).from_address(Tensor.data_ptr(tensor)))
        return torch.frombuffer(held, dtype=torch.uint8).view(tensor.dtype).view(tensor.shape)
