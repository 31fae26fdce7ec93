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
from pathlib import Path
from typing import NoReturn

import psutil

from kernvet.core.codec import Blob
from kernvet.core.result import BadInput
from kernvet.process.channel import Channel, Message
from kernvet.process.tree import children, kill_trees

BACKENDS, STOCKING = "kernvet.backends.backend", "kernvet.worker.imports"  # above this layer, and they import torch
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BLOCK, KEPT_HEAP = 2**28, 2**30  # bytes: more than a tensor, and than a shadow run, of a problem judged as given


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _keep_freed_memory() -> None:
    """As a GPU's allocator does. Fresh pages for every tensor would take half of a run, and blur every timing."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, KEPT_BLOCK)
        mallopt(M_TRIM_THRESHOLD, KEPT_HEAP)


def _warm_up(asked: str, preload: list[str]) -> str:
    """Nothing here may run a parallel op: children of a process that has would hang."""
    _keep_freed_memory()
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

    def fork(self, request: Message, blobs: list[Blob]) -> Message:
        pid = os.fork()
        if not pid:
            self.channel.connection.close()
            become(request["entry"], self.device, *blobs)
        self.children.add(pid)
        return {"pid": pid}

    def stock(self, request: Message, blobs: list[Blob]) -> Message:
        gc.disable()
        taken = importlib.import_module(STOCKING).take(request["imports"], request["folders"])
        gc.freeze()
        gc.enable()
        return {"taken": taken}

    def end(self, request: Message, blobs: list[Blob]) -> Message:
        """Kill a child and all that it started. A daemon that it detached has become our own child."""
        kill_trees([psutil.Process(request["pid"])])
        _, status = os.waitpid(request["pid"], 0)
        self.children.remove(request["pid"])
        self.sweep()
        return {"status": os.waitstatus_to_exitcode(status)}

    def sweep(self) -> None:
        while strays := [child for child in children(psutil.Process()) if child.pid not in self.children]:
            kill_trees(strays)
            for stray in strays:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(stray.pid, 0)

    def receive(self) -> tuple[Message, list[Blob]]:
        return self.channel.receive()

    def serve(self) -> None:
        try:
            self.channel.send({"device": self.device})
            while True:
                request, blobs = self.receive()
                reply = getattr(self, request["verb"])(request, blobs)
                del blobs
                self.channel.send(reply)
        except (EOFError, ConnectionError):
            self.children.clear()
            self.sweep()


def main(descriptor: str, asked: str, *preload: str, service: type[Service] = Service) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    channel.connection.set_inheritable(False)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        device = _warm_up(asked, list(preload))
    except BadInput as error:
        channel.send({"error": str(error)})
    except ImportError as error:
        channel.send({"error": f"kernvet cannot start: {error}"})
    else:
        service(channel, device).serve()
    os._exit(0)
