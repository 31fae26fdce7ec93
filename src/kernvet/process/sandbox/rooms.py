"""The root that one candidate's workers share: what is installed, copies of its files, and a scratch folder."""

import hashlib
import json
import os
import shutil
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernvet.core.codec import Blob
from kernvet.core.protocol import Request
from kernvet.core.result import BadInput
from kernvet.process.sandbox import linux
from kernvet.process.sandbox.installed import Layout
from kernvet.process.server import Fork

MOST_BYTES = 2**28  # the copies are held in memory
ROOMS = "/kernvet-rooms"
SCRATCH_BYTES = 2**31  # it is memory; a C++ extension's build takes some tens of megabytes
SCRATCH_FILES = 2**16
MOST_ROOMS = 8  # a candidate that comes again, as for another workload, finds what it has compiled
STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}


# A candidate's files, copied into one anonymous file for a server that cannot see them.


@dataclass(frozen=True)
class Furniture:
    """A view, as the server gets it."""

    key: str = ""  # the same only for the same owner, paths and contents
    folders: Sequence[str] = ()  # the working one first
    links: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the files, in their order in the blob
    files: Blob = field(default_factory=Blob)


@dataclass(frozen=True)
class Confine(Request[tuple[int, int] | str]):
    """A fork into a cell of its own. The reply has the cell's first process and the worker, or says why not."""

    fork: Fork
    furniture: Furniture
    memory_limit: int


@dataclass(frozen=True)
class View:
    """What one candidate's workers see, beside what is installed."""

    files: Sequence[str] = ()  # spelled as the worker will spell them
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # the text to show in place of some of them
    owner: str = ""  # two that differ in this never share a scratch folder

    def packed(self, shown: Layout) -> Furniture:
        layout, blob, folder = Layout.of(self.files), Blob(), os.getcwd()
        texts = {os.path.realpath(path): text.encode() for path, text in self.stand_ins.items()}
        digest, sizes = hashlib.sha256(), {}
        with open(blob.descriptor, "wb", closefd=False) as packed:
            for place in (place for place in layout.places if not shown.holds(place)):
                data = texts.get(place) or _read(place, MOST_BYTES - packed.tell())
                digest.update(data)
                sizes[place] = packed.write(data)
        folders = [folder, *layout.folders]
        digest.update(json.dumps([self.owner, folders, layout.links, sizes]).encode())
        return Furniture(digest.hexdigest(), folders, layout.links, sizes, blob.sealed())


def _read(path: str, left: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= left:
                return file.read(size)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    raise BadInput(f"--sandbox copies {MOST_BYTES >> 20} MiB at most, and {path} is over. Name it with --sandbox-read.")


# The server's side, where rooms are built.


@dataclass(frozen=True)
class Shared:
    """What is in every room."""

    layout: Layout
    nodes: list[str]  # of devices
    cache_home: str  # a room has an empty one in the same place, so that messages name the same paths

    @classmethod
    def from_json(cls, text: str) -> "Shared":
        fields = json.loads(text)
        return cls(**fields | {"layout": Layout(**fields["layout"])})


class Rooms:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._built = shared, OrderedDict[str, None]()
        linux.ignore_later_mounts()
        for node in shared.nodes:  # which leaves the device writable, but not its mode and owner
            linux.seal(node)

    def root_of(self, furniture: Furniture, memory_limit: int) -> str:
        size = min(SCRATCH_BYTES, max(memory_limit, 1))  # to tmpfs, 0 is no limit
        room = f"{ROOMS}/{furniture.key}-{size}"
        if room not in self._built:
            self._make_space()
            os.makedirs(room, exist_ok=True)
            linux.mount("tmpfs", room)
            self._furnish(f"{room}/root", furniture)
            self._finish(f"{room}/root", f"{room}/scratch", size)
        self._built[room] = None
        self._built.move_to_end(room)
        return f"{room}/root"

    def _make_space(self) -> None:
        """The last one stays: it may be the other side of a timing."""
        while len(self._built) > 1 and (len(self._built) >= MOST_ROOMS or self._bytes_held() > SCRATCH_BYTES):
            room, _ = self._built.popitem(last=False)
            linux.unmount(room)
            os.rmdir(room)

    def _bytes_held(self) -> int:
        return sum(shutil.disk_usage(f"{room}/{part}").used for room in self._built for part in ("root", "scratch"))

    def _furnish(self, root: str, furniture: Furniture) -> None:
        """Links come last, so that nothing is made by way of one."""
        shared, start = self._shared, 0
        os.mkdir(root)
        linux.mount("tmpfs", root, options="mode=755")
        for folder in (*shared.layout.folders, *furniture.folders, "/proc", "/tmp", "/dev/shm", shared.cache_home):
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
        writable = sorted({"/tmp", "/dev/shm", self._shared.cache_home}, key=len, reverse=True)
        kept = {place: os.listdir(root + place) for place in writable}  # before the real caches may lie there
        linux.seal(root)
        for place in (*self._shared.layout.places, *self._shared.nodes):
            linux.bind(place, root + place)
        os.mkdir(scratch)
        linux.mount("tmpfs", scratch, options=f"size={size},nr_inodes={SCRATCH_FILES}")
        for number, place in enumerate(writable):
            if os.path.isdir(root + place):
                _cover(root + place, f"{scratch}/{number}", kept[place])


def _copy(files: Blob, start: int, size: int, path: str) -> None:
    """Within the kernel: what passed through this process's memory, the next candidate would inherit."""
    copy, done = Blob(os.open(path, os.O_WRONLY | os.O_CREAT, 0o555)), 0
    while done < size:
        done += os.sendfile(copy.descriptor, files.descriptor, start + done, size - done)


def _cover(place: str, writable: str, kept: list[str]) -> None:
    """Put a writable folder in its place. What was there, as a candidate in /tmp is, stays and stays read-only."""
    os.mkdir(writable)
    for name in kept:
        if os.path.islink(old := f"{place}/{name}"):
            os.symlink(os.readlink(old), f"{writable}/{name}")
        else:
            _make_mount_point(f"{writable}/{name}", like=old)
            linux.bind(old, f"{writable}/{name}")
    linux.bind(writable, place)


def _make_mount_point(path: str, like: str) -> None:
    os.makedirs(path if os.path.isdir(like) else os.path.dirname(path), exist_ok=True)
    Path(path).touch()
