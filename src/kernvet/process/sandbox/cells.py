"""The namespaces of one worker: its own processes, mounts, network and IPC."""

import contextlib
import fcntl
import os
import resource
import shutil
import signal
import socket
import stat
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path

import psutil

from kernvet.process import tree
from kernvet.process.sandbox import linux
from kernvet.process.server import Breach

# ninja starts a compiler for each core, and each of those is a chain of processes.
MOST_PROCESSES = 64 + 4 * (os.cpu_count() or 1)
WEIGHED = ("Pss_Anon:", "Pss_Shmem:")  # not the pages of libraries, which all workers share
# Threads count here. The kernel holds to this between two looks of the server's, which counts processes.
MOST_TASKS = 1024 + 16 * (os.cpu_count() or 1)
RESERVED_PIDS = 300  # Linux does not hand these out a second time
FOR_EVER = str(2**31 - 1)  # seconds
SET_INTERFACE_FLAGS, UP = 0x8914, 1


# How many processes, and how much memory, all of one cell may hold.


def members(first: psutil.Process, worker: psutil.Process) -> list[psutil.Process]:
    """What a worker has disowned has become a child of the first process."""
    return tree.tree(worker) + tree.tree(first)[1:]


def breach(family: list[psutil.Process], memory_limit: int) -> Breach | None:
    if len(family) > MOST_PROCESSES and sum(not tree.has_ended(member) for member in family) > MOST_PROCESSES:
        return Breach.PROCESSES
    if sum(map(_resident, family)) > memory_limit and sum(map(_share, family)) > memory_limit:
        return Breach.MEMORY
    return None


def _resident(process: psutil.Process) -> int:
    """Quick, and never too little."""
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def _share(process: psutil.Process) -> int:
    """A page that several hold, as after a fork, counts once among them."""
    with contextlib.suppress(OSError):
        rows = [line.split() for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()]
        if found := [int(row[1]) * 1024 for row in rows if row[0] in WEIGHED]:
            return sum(found)
    return tree.private_bytes(process)


# Making a cell, and entering it.


def fork(root: str, folder: str, then: Callable[[], object]) -> tuple[int, int]:
    """Calls `then` in a new cell. Returns the cell's first process, with which all end, and the one that was forked.

    They are two since a first process ignores signals such as its own abort's. It is a small program, which costs far
    less than another fork of torch. Raises OSError, and then nothing has been called.
    """
    ours = os.open("/proc/self/ns/pid", os.O_RDONLY)
    reading, writing = os.pipe()
    try:
        linux.unshare(linux.NEW_PIDS)
        first = os.posix_spawn(_sleep(), ["sleep", FOR_EVER], {}, setpgroup=0)  # conda's Python has no `setsid=`
        if not (worker := os.fork()):
            _begin(root, folder, (ours, reading), writing, then)
    finally:
        linux.join(ours, linux.NEW_PIDS)
        os.close(ours)
        os.close(writing)
    with open(reading, "rb") as pipe:
        if failure := pipe.read():
            os.kill(first, signal.SIGKILL)
            os.waitpid(worker, 0)
            os.waitpid(first, 0)
            raise OSError(failure.decode(errors="replace"))
    return first, worker


@cache
def _sleep() -> str:
    return shutil.which("sleep", path=os.defpath) or "sleep"


def _begin(root: str, folder: str, unwanted: tuple[int, ...], failures: int, then: Callable[[], object]) -> None:
    try:
        try:
            _enter(root, folder)
        except BaseException as error:
            os.write(failures, os.fsencode(str(error) or repr(error)))
            raise
        for descriptor in (*unwanted, failures):
            os.close(descriptor)
        then()
    finally:
        os._exit(0)


def _enter(root: str, folder: str) -> None:
    linux.unshare(linux.NEW_MOUNTS | linux.NEW_NETWORK | linux.NEW_IPC)
    linux.mount("proc", f"{root}/proc", linux.NO_EXEC)
    linux.change_root(root)
    _cap_tasks()
    _seal_proc()
    with socket.socket() as any_socket:  # a loopback of its own, for a process group of one
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    null = os.open(os.devnull, os.O_RDWR)  # the one that was inherited leads to a writable mount
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    os.close(null)
    linux.drop_capabilities()
    os.chdir(folder)


def _cap_tasks() -> None:
    """Before these versions, the first would count all of the user's tasks, and the second hold for the machine."""
    if linux.is_at_least(5, 14):  # it does not bind root
        _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
        most = MOST_TASKS if hard == resource.RLIM_INFINITY else min(MOST_TASKS, hard)
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
    if linux.is_at_least(6, 14):
        Path("/proc/sys/kernel/pid_max").write_text(str(MOST_TASKS + RESERVED_PIDS))


def _seal_proc() -> None:
    """Root needs no capability to change the kernel's settings. CUDA names its threads here, so those stay writable."""
    for entry in list(os.scandir("/proc")):
        mode = entry.stat(follow_symlinks=False).st_mode
        if entry.name.isdecimal() or stat.S_ISLNK(mode):
            continue
        if not mode & stat.S_IROTH and not stat.S_ISDIR(mode):
            linux.bind(os.devnull, entry.path)
        else:
            linux.bind(entry.path, entry.path)
            linux.seal(entry.path)
