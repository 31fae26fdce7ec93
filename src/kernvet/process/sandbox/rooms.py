"""The rooms that a server keeps, whatever their walls are made of: one for each candidate, shared by its workers."""

import os
import shutil
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from kernvet.process.sandbox import caps
from kernvet.process.sandbox.view import Furniture, Shared

MOST_ROOMS = 8  # a candidate that comes again, as for another workload, finds what it has compiled
STORE_BYTES = 2**33  # of all candidates' extensions, each of which has a few megabytes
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
        self._built = OrderedDict[str, None]()

    def room(self, furniture: Furniture, memory_limit: int) -> Room:
        size = min(caps.SCRATCH_BYTES, max(memory_limit, 1))  # to tmpfs, 0 is no limit
        kept = furniture.caches.key and os.path.join(self.shared.store, furniture.caches.key)
        room = Room(f"{self._folder}/{furniture.key[:32]}-{size}", furniture, size, kept)
        if kept and not os.path.isdir(kept):
            prune(self.shared.store)
            self.discard(room.folder)  # another run's pruning took its extensions
            os.makedirs(kept, exist_ok=True)
        if room.folder not in self._built:
            self._make_space()
            os.makedirs(room.folder, exist_ok=True)
            self._build(room)
        if kept:
            os.utime(kept)
        self._built[room.folder] = None
        self._built.move_to_end(room.folder)
        return room

    def discard(self, folder: str) -> None:
        if folder in self._built:
            del self._built[folder]
            self._remove(folder)

    def _make_space(self) -> None:
        """The last one stays: it may be the other side of a timing."""
        while len(self._built) > 1:
            if len(self._built) < MOST_ROOMS and sum(map(self._bytes_held, self._built)) <= caps.SCRATCH_BYTES:
                break
            self.discard(next(iter(self._built)))

    @abstractmethod
    def fork(self, room: Room, then: Callable[[], object]) -> tuple[int, int]:
        """Calls `then` in a new process, inside. Returns the process with which all end, and the one that was forked.

        Raises OSError, and then nothing has been called.
        """

    @abstractmethod
    def on_disk(self, room: Room) -> list[str]:
        """The folders that it can write to, and that have no size of their own."""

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
    held = 0
    with suppress(OSError), os.scandir(store) as entries:  # another run may be pruning too
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
            if (held := held + caps.bytes_below(entry.path)) > STORE_BYTES:
                remove(entry.path)


def remove(folder: str) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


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
