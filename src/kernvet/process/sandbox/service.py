"""The sandbox's fork server. It puts each worker into its room, and watches it even while the judge is elsewhere."""

import json
import os
import select
import signal
import sys
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import psutil

from kernvet.core.codec import Blob, restored
from kernvet.process import server
from kernvet.process.channel import Channel
from kernvet.process.child import GLANCE_SECONDS
from kernvet.process.sandbox import caps, denials
from kernvet.process.sandbox.landlock import Folders
from kernvet.process.sandbox.namespaces import Roots
from kernvet.process.sandbox.rooms import Room, Rooms, remove
from kernvet.process.sandbox.view import Confine, Furniture, Shared
from kernvet.process.server import Breach, End, Ended, Fork
from kernvet.process.tree import kill_trees

DISK_SECONDS = 0.5  # between looks at the disk, each of which walks some folders


@dataclass
class _Cell:
    first: psutil.Process
    worker: psutil.Process
    room: Room
    memory_limit: int
    breach: Breach | None = None


def _rooms(text: str) -> Rooms:
    shared = restored(Shared, json.loads(text))
    return Folders(shared) if shared.landlock else Roots(shared)


def main(shared: str, *arguments: str) -> None:
    server.main(*arguments, service=partial(_Service, shared))


def rehearse(shared: str) -> None:
    try:
        with closing(_rooms(shared)) as rooms:
            os.waitpid(rooms.fork(rooms.room(Furniture(), 1), lambda: None)[1], 0)
    except OSError as error:
        sys.exit(str(error))


class _Service(server.Service):
    def __init__(self, shared: str, channel: Channel, device: str) -> None:
        super().__init__(channel, device)
        self._rooms, self._weighed = _rooms(shared), 0.0
        self._cells: dict[int, _Cell] = {}  # by the worker's number

    def confine(self, request: Confine) -> tuple[int, int] | str:
        try:
            room = self._rooms.room(request.furniture, request.memory_limit)
            first, worker = self._rooms.fork(room, partial(self._become, request.fork, bool(room.kept)))
        except OSError as error:
            return str(error)
        self.children |= {first, worker}
        room = replace(room, furniture=Furniture())  # or the next worker would inherit this one's files
        self._cells[worker] = _Cell(psutil.Process(first), psutil.Process(worker), room, request.memory_limit)
        return first, worker

    def _become(self, fork: Fork, builds: bool) -> None:
        self.channel.connection.close()
        if builds:
            denials.pretend_folders()
        for folder in [folder for folder, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[folder]  # the server did not find it, and the room may hold it
        server.become(fork.entry, self.device, fork.link, fork.log)

    def end(self, request: End) -> Ended:
        cell = self._cells.pop(request.pid)
        if cell.first != cell.worker:
            os.kill(cell.first.pid, signal.SIGKILL)
            self.children.remove(cell.first.pid)  # so it is swept up, which waits until the cell is empty
        ended = replace(super().end(request), breach=cell.breach)
        if self._rooms.is_overfull(cell.room):
            self._rooms.discard(cell.room.folder)
            if cell.room.kept:
                remove(cell.room.kept)
        return ended

    def receive(self) -> tuple[object, list[Blob]]:
        waiting = select.poll()
        waiting.register(self.channel.connection, select.POLLIN)
        while self._cells and not waiting.poll(GLANCE_SECONDS * 1000):
            self._watch()
        return super().receive()

    def _watch(self) -> None:
        if weighs := time.monotonic() - self._weighed > DISK_SECONDS:
            self._weighed = time.monotonic()
        for cell in self._cells.values():
            cell.breach = cell.breach or caps.breach(caps.members(cell.first, cell.worker), cell.memory_limit)
            cell.breach = cell.breach or (Breach.DISK if weighs and self._rooms.is_overfull(cell.room) else None)
            if cell.breach:
                kill_trees([cell.first])

    def close(self) -> None:
        """Workers first, since a cell's first process cannot end until they have been waited for."""
        for worker, cell in self._cells.items():
            kill_trees([cell.first])
            os.waitpid(worker, 0)
        super().close()
        self._rooms.close()
