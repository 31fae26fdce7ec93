"""Rooms under bubblewrap: a root for each candidate, and for each worker its own processes, mounts, network and IPC."""

import fcntl
import os
import resource
import shutil
import signal
import socket
import stat
import struct
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from kernvet.core.codec import Blob
from kernvet.process.sandbox import caps, linux
from kernvet.process.sandbox.installed import HOME
from kernvet.process.sandbox.rooms import EXTENSIONS, Room, Rooms, forked, sow
from kernvet.process.sandbox.view import Furniture, Shared

ROOMS = "/kernvet-rooms"
STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
# Threads count here. The kernel holds to this between two looks of the server's, which counts processes.
MOST_TASKS = 1024 + 16 * (os.cpu_count() or 1)
RESERVED_PIDS = 300  # Linux does not hand these out a second time
FOR_EVER = str(2**31 - 1)  # seconds
SET_INTERFACE_FLAGS, UP = 0x8914, 1


class Roots(Rooms):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared, ROOMS)
        linux.ignore_later_mounts()
        for node in shared.nodes:  # which leaves the device writable, but not its mode and owner
            linux.seal(node)

    def fork(self, room: Room, then: Callable[[], object]) -> tuple[int, int]:
        """They are two since a first process ignores signals such as its own abort's.

        It is a small program, which costs far less than another fork of torch.
        """
        ours = os.open("/proc/self/ns/pid", os.O_RDONLY)
        try:
            linux.unshare(linux.NEW_PIDS)
            first = os.posix_spawn(_sleep(), ["sleep", FOR_EVER], {}, setpgroup=0)  # conda's Python has no `setsid=`
            worker, failure = forked(partial(_enter, f"{room.folder}/root", room.furniture.folders[0], ours), then)
        finally:
            linux.join(ours, linux.NEW_PIDS)
            os.close(ours)
        if failure:
            os.kill(first, signal.SIGKILL)
            os.waitpid(worker, 0)
            os.waitpid(first, 0)
            raise OSError(failure)
        return first, worker

    def _overflows(self, room: Room) -> bool:
        return False

    def close(self) -> None:
        """The kernel removes them with the server."""

    def _build(self, room: Room) -> None:
        linux.mount("tmpfs", room.folder)
        self._furnish(root := f"{room.folder}/root", room.furniture)
        self._finish(root, f"{room.folder}/scratch", room.size)
        sow(root + HOME, room.furniture)
        if room.kept:
            os.mkdir(f"{root}{HOME}/{EXTENSIONS}")
            linux.bind(room.kept, f"{root}{HOME}/{EXTENSIONS}")

    def _remove(self, folder: str) -> None:
        linux.unmount(folder)
        os.rmdir(folder)

    def _bytes_held(self, folder: str) -> int:
        return sum(shutil.disk_usage(f"{folder}/{part}").used for part in ("root", "scratch"))

    def _furnish(self, root: str, furniture: Furniture) -> None:
        """Links come last, so that nothing is made by way of one."""
        shared, start = self.shared, 0
        os.mkdir(root)
        linux.mount("tmpfs", root, options="mode=755")
        for folder in (*shared.layout.folders, *furniture.folders, "/proc", "/tmp", "/dev/shm"):
            os.makedirs(root + folder, exist_ok=True)
        for place in (*shared.layout.places, *shared.nodes):
            _make_mount_point(root + place, like=place)
        for path, size in furniture.sizes.items():
            _copy(furniture.files, start, size, root + path)
            start += size
        streams = {f"/dev/{name}": f"/proc/self/fd{number}" for name, number in STREAMS.items()}
        for link, target in {**furniture.links, **shared.layout.links, **streams}.items():
            os.symlink(target, root + link)

    def _finish(self, root: str, scratch: str, size: int) -> None:
        linux.seal(root)
        for place in (*self.shared.layout.places, *self.shared.nodes):
            linux.bind(place, root + place)
        os.mkdir(scratch)
        linux.mount("tmpfs", scratch, options=f"size={size},nr_inodes={caps.SCRATCH_FILES}")
        for number, place in enumerate(("/tmp", "/dev/shm")):
            _cover(root + place, f"{scratch}/{number}")


def _copy(files: Blob, start: int, size: int, path: str) -> None:
    """Within the kernel: what passed through this process's memory, the next candidate would inherit."""
    copy, done = Blob(os.open(path, os.O_WRONLY | os.O_CREAT, 0o555)), 0
    while done < size:
        done += os.sendfile(copy.descriptor, files.descriptor, start + done, size - done)


def _cover(place: str, writable: str) -> None:
    """Put a writable folder in its place. What was there, as a candidate in /tmp is, stays and stays read-only."""
    os.mkdir(writable)
    for name in os.listdir(place):
        if os.path.islink(old := f"{place}/{name}"):
            os.symlink(os.readlink(old), f"{writable}/{name}")
        else:
            _make_mount_point(f"{writable}/{name}", like=old)
            linux.bind(old, f"{writable}/{name}")
    linux.bind(writable, place)


def _make_mount_point(path: str, like: str) -> None:
    os.makedirs(path if os.path.isdir(like) else os.path.dirname(path), exist_ok=True)
    Path(path).touch()


# A worker's way in.


@cache
def _sleep() -> str:
    return shutil.which("sleep", path=os.defpath) or "sleep"


def _enter(root: str, folder: str, unwanted: int) -> None:
    os.close(unwanted)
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
