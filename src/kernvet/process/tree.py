"""Finds, weighs and ends trees of processes."""

import contextlib
import os
import signal
from collections.abc import Iterable
from pathlib import Path

import psutil

from kernvet.core.codec import Blob

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def children(parent: psutil.Process) -> list[psutil.Process]:
    """Where the kernel lists them, without reading of every process on the machine, as psutil does."""
    found = []
    with contextlib.suppress(psutil.Error, OSError):
        if not LISTS_CHILDREN:
            return list(parent.children())
        for thread in os.listdir(f"/proc/{parent.pid}/task"):
            for pid in _read(f"/proc/{parent.pid}/task/{thread}/children").split():
                with contextlib.suppress(psutil.Error):
                    found.append(psutil.Process(int(pid)))
    return found


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""


def tree(root: psutil.Process) -> list[psutil.Process]:
    """Parents first. Empty if the root is gone, whoever has its number now."""
    members, seen = [root] if root.is_running() else [], {root.pid}
    for member in members:
        members += (new := [child for child in children(member) if child.pid not in seen])
        seen.update(child.pid for child in new)
    return members


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    for process in [member for root in roots for member in tree(root)]:
        with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
            if process.is_running() and os.getpgid(process.pid) == process.pid:
                os.killpg(process.pid, signal.SIGKILL)  # at one stroke, so that no member forks in between
            process.kill()


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def has_ended(process: psutil.Process) -> bool:
    try:
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return True


class Pulse:
    """Whether a process lives, and under its first parent. This is asked before each message, so it is one read."""

    def __init__(self, process: psutil.Process) -> None:
        self._process, self._status = process, None
        with contextlib.suppress(OSError):
            self._status = Blob(os.open(f"/proc/{process.pid}/stat", os.O_RDONLY))
        self._parent = self._living_parent()

    def beats(self) -> bool:
        return self._parent is not None and self._living_parent() == self._parent

    def _living_parent(self) -> int | None:
        with contextlib.suppress(OSError, psutil.Error):
            if self._status is None:
                return None if has_ended(self._process) else int(self._process.ppid())
            state, parent, _ = os.pread(self._status.descriptor, 4096, 0).rpartition(b")")[2].split(maxsplit=2)
            return None if state in b"ZX" else int(parent)
        return None


def private_bytes(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def name_of(process: psutil.Process) -> str:
    try:
        return str(process.name())
    except psutil.Error:
        return ""


def machine_memory() -> int:
    """In bytes; in a container, its limit."""
    limits = [psutil.virtual_memory().total]
    for path in CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
