"""The rooms that a server keeps, whatever their walls are made of: one for each candidate, shared by its workers."""

import os
import shutil
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from kernvet.process.sandbox import caps
from kernvet.process.sandbox.view import Furniture, Shared

MOST_ROOMS = 8  # a candidate that comes again, as for another workload, finds what it has compiled
KEPT_BYTES = 2**29  # of one candidate's extensions, which usually have a few megabytes
STORE_BYTES, STORE_FOLDERS = 2**33, 2048  # of all candidates'
SPARED_SECONDS = 600.0  # a folder that was used so lately may have a build in it
EXTENSIONS = ".cache/kernvet/extensions"  # below a home


@dataclass(frozen=True)
class Room:
    folder: str
    furniture: Furniture
    size: int  # of its scratch, in bytes
    kept: str  # the folder that outlives it, if any


class Rooms(ABC):
    def __init__(self, shared: Shared, folder: str) -> None:
        self.shared, self._folder = shared, folder
        self._built = OrderedDict[tuple[str, int], str]()  # each one's folder

    def room(self, furniture: Furniture, memory_limit: int) -> Room:
        """It is built in a new folder: in one that a candidate has had, a link might lead anywhere."""
        size = min(caps.SCRATCH_BYTES, max(memory_limit, 1))  # to tmpfs, 0 is no limit
        key, kept = (furniture.key, size), furniture.caches.key and f"{self.shared.store}/{furniture.caches.key}"
        if kept and not os.path.isdir(kept):
            prune(self.shared.store)
            self.discard(self._built.get(key))  # another run's pruning took its extensions
            os.makedirs(kept, exist_ok=True)
        if key not in self._built:
            self._make_space()
            self._build(room := Room(tempfile.mkdtemp(dir=self._folder), furniture, size, kept))
            self._built[key] = room.folder
        if kept:
            os.utime(kept)
        self._built.move_to_end(key)
        return Room(self._built[key], furniture, size, kept)

    def discard(self, folder: str | None) -> None:
        for key in [key for key in self._built if self._built[key] == folder]:
            self._remove(self._built.pop(key))

    def is_overfull(self, room: Room) -> bool:
        return self._overflows(room) or (bool(room.kept) and caps.bytes_below(room.kept) > KEPT_BYTES)

    def _make_space(self) -> None:
        """The last one stays: it may be the other side of a timing."""
        while len(folders := list(self._built.values())) > 1:
            if len(folders) < MOST_ROOMS and sum(map(self._bytes_held, folders)) <= caps.SCRATCH_BYTES:
                break
            self.discard(folders[0])

    @abstractmethod
    def fork(self, room: Room, then: Callable[[], object]) -> tuple[int, int]:
        """Calls `then` in a new process, inside. Returns the process with which all end, and the one that was forked.

        Raises OSError, and then nothing has been called.
        """

    @abstractmethod
    def _overflows(self, room: Room) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _build(self, room: Room) -> None: ...

    @abstractmethod
    def _remove(self, folder: str) -> None: ...

    @abstractmethod
    def _bytes_held(self, folder: str) -> int: ...


def sow(home: str, furniture: Furniture) -> None:
    """A link can be replaced, and what it leads to cannot be changed. A lock must be the room's own."""
    os.makedirs(os.path.dirname(f"{home}/{EXTENSIONS}"), exist_ok=True)
    for seed in furniture.caches.seeds:
        shutil.copytree(
            seed, home, copy_function=os.symlink, ignore=shutil.ignore_patterns("locks"), dirs_exist_ok=True
        )


def prune(store: str) -> None:
    """By the time of a folder's last change, which a candidate cannot set."""
    held = 0
    with suppress(OSError), os.scandir(store) as entries:  # another run may be pruning too
        for count, entry in enumerate(sorted(entries, key=lambda entry: -entry.stat().st_ctime_ns)):
            held += caps.bytes_below(entry.path)
            if (held > STORE_BYTES or count >= STORE_FOLDERS) and time.time() - entry.stat().st_ctime > SPARED_SECONDS:
                remove(entry.path)


def remove(folder: str) -> None:
    """Python's own way gives up on a tree that is very deep, or closed to its owner."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):
        for command in (["chmod", "-R", "u+rwx", folder], ["rm", "-rf", folder]):
            subprocess.run(command, env={"PATH": os.defpath}, capture_output=True)


def forked(enter: Callable[[], object], then: Callable[[], object]) -> tuple[int, str]:
    """A child that calls `then` if `enter` succeeds. With it, why that failed, if it did; the child is then ending."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(reading)
            try:
                enter()
            except BaseException as error:
                os.write(writing, os.fsencode(str(error) or repr(error)))
                raise
            os.close(writing)
            then()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        return child, pipe.read().decode(errors="replace")
