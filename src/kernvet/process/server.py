"""The fork server: imports torch once, runs nothing, and forks a child for each entry point that it is asked for.

It outlives no judge, however that dies: when its socket closes it ends every process below it.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NoReturn

import psutil

from kernvet.core.codec import Blob, restored
from kernvet.core.protocol import Request
from kernvet.core.result import BadInput
from kernvet.process.channel import Channel
from kernvet.process.service import Answer, Asked, handle
from kernvet.process.tree import children, kill_trees

BACKENDS, STOCKING = "kernvet.backends.backend", "kernvet.worker.imports"  # above this layer, and they import torch
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BLOCK, KEPT_HEAP = 2**28, 2**30  # bytes: more than a tensor, and than a shadow run, of a problem judged as given


@dataclass(frozen=True)
class Greeting:
    device: str = ""
    error: str | None = None  # why it cannot start


@dataclass(frozen=True)
class Fork(Request[int]):
    """Run `module:function` in a new child, with `link` as its channel and `log` as its output."""

    entry: str
    link: Blob
    log: Blob


@dataclass(frozen=True)
class Stock(Request[bool]):
    """Make a suite's imports, if that leaves the server fit to fork."""

    imports: str  # the statements
    folders: Sequence[str]  # that are searched first


@dataclass(frozen=True)
class Warm(Request[None]):
    """Import a part of torch that many children would, and that not every run needs."""

    module: str


class Breach(StrEnum):
    """The limit for which a sandbox ended a child."""

    MEMORY = "memory"
    PROCESSES = "processes"
    DISK = "disk"


@dataclass(frozen=True)
class Ended:
    status: int | None = None  # negative for a signal; None if that is lost
    breach: Breach | None = None


@dataclass(frozen=True)
class End(Request[Ended]):
    """A child, and all that it started."""

    pid: int


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def keep_freed_memory() -> None:
    """As a GPU's allocator does. Fresh pages for every tensor would take half of a run, and blur every timing."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, KEPT_BLOCK)
        mallopt(M_TRIM_THRESHOLD, KEPT_HEAP)


def _warm_up(asked: str, preload: list[str]) -> str:
    """Nothing here may run a parallel op: children of a process that has would hang."""
    keep_freed_memory()
    gc.disable()  # importing torch makes many objects and little garbage
    device: str = importlib.import_module(BACKENDS).preload(asked, preload)
    gc.freeze()  # keeps the children's collectors off pages that they share
    gc.enable()
    return device


def become(entry: str, device: str, link: Blob, log: Blob) -> NoReturn:
    status = 1
    try:
        os.setsid()
        _prctl(PR_SET_CHILD_SUBREAPER, 1)
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the kernel should take this process
        for stream in (1, 2):
            os.dup2(log.descriptor, stream)
        module, _, function = entry.partition(":")
        getattr(importlib.import_module(module), function)(Channel(socket.socket(fileno=link.descriptor)), device)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class Service:
    def __init__(self, channel: Channel, device: str) -> None:
        self.channel, self.device, self.children = channel, device, set[int]()

    def fork(self, request: Fork) -> int:
        pid = os.fork()
        if not pid:
            self.channel.connection.close()
            become(request.entry, self.device, request.link, request.log)
        self.children.add(pid)
        return pid

    def stock(self, request: Stock) -> bool:
        gc.disable()
        taken = importlib.import_module(STOCKING).take(request.imports, request.folders)
        gc.freeze()
        gc.enable()
        return bool(taken)

    def warm(self, request: Warm) -> None:
        importlib.import_module(request.module)
        gc.freeze()

    def end(self, request: End) -> Ended:
        """A daemon that the child detached has become our own child."""
        kill_trees([psutil.Process(request.pid)])
        _, status = os.waitpid(request.pid, 0)
        self.children.remove(request.pid)
        self.sweep()
        return Ended(os.waitstatus_to_exitcode(status))

    def sweep(self) -> None:
        while strays := [child for child in children(psutil.Process()) if child.pid not in self.children]:
            kill_trees(strays)
            for stray in strays:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(stray.pid, 0)

    def receive(self) -> tuple[object, list[Blob]]:
        return self.channel.receive()

    def serve(self) -> None:
        try:
            self.channel.send(Greeting(self.device))
            while True:
                message, blobs = self.receive()
                reply = handle(self, restored(Asked, message), blobs)
                del blobs
                self.channel.send(Answer(reply=reply))
        except (EOFError, ConnectionError):
            self.close()

    def close(self) -> None:
        self.children.clear()
        self.sweep()


def main(descriptor: str, asked: str, *preload: str, service: Callable[[Channel, str], Service] = Service) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    channel.connection.set_inheritable(False)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        device = _warm_up(asked, list(preload))
    except BadInput as error:
        channel.send(Greeting(error=str(error)))
    except ImportError as error:
        channel.send(Greeting(error=f"kernvet cannot start: {error}"))
    else:
        service(channel, device).serve()
    os._exit(0)
