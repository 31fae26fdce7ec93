"""The fork server inside bubblewrap. It gives each worker a cell, and watches it even while the judge is elsewhere."""

import os
import select
import signal
import sys
from dataclasses import dataclass, replace
from functools import partial

import psutil

from kernvet.core.codec import Blob
from kernvet.process import server
from kernvet.process.channel import Channel
from kernvet.process.child import GLANCE_SECONDS
from kernvet.process.sandbox import cells
from kernvet.process.sandbox.rooms import Confine, Furniture, Rooms, Shared
from kernvet.process.server import Breach, End, Ended, Fork


@dataclass
class _Cell:
    first: psutil.Process
    worker: psutil.Process
    memory_limit: int
    breach: Breach | None = None


def main(shared: str, *arguments: str) -> None:
    class Service(_Service):
        rooms = Rooms(Shared.from_json(shared))

    server.main(*arguments, service=Service)


def rehearse(shared: str) -> None:
    try:
        root = Rooms(Shared.from_json(shared)).root_of(Furniture(), 1)
        os.waitpid(cells.fork(root, "/", lambda: None)[1], 0)
    except OSError as error:
        sys.exit(str(error))


class _Service(server.Service):
    rooms: Rooms

    def __init__(self, channel: Channel, device: str) -> None:
        super().__init__(channel, device)
        self._cells: dict[int, _Cell] = {}  # by the worker's number

    def confine(self, request: Confine) -> tuple[int, int] | str:
        try:
            root = self.rooms.root_of(request.furniture, request.memory_limit)
            first, worker = cells.fork(root, request.furniture.folders[0], partial(self._become, request.fork))
        except OSError as error:
            return str(error)
        self.children |= {first, worker}
        self._cells[worker] = _Cell(psutil.Process(first), psutil.Process(worker), request.memory_limit)
        return first, worker

    def _become(self, fork: Fork) -> None:
        self.channel.connection.close()
        for folder in [folder for folder, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[folder]  # the server did not find it, and the room may hold it
        server.become(fork.entry, self.device, fork.link, fork.log)

    def end(self, request: End) -> Ended:
        cell = self._cells.pop(request.pid)
        os.kill(cell.first.pid, signal.SIGKILL)
        self.children.remove(cell.first.pid)  # so it is swept up, which waits until the cell is empty
        return replace(super().end(request), breach=cell.breach)

    def receive(self) -> tuple[object, list[Blob]]:
        waiting = select.poll()
        waiting.register(self.channel.connection, select.POLLIN)
        while self._cells and not waiting.poll(GLANCE_SECONDS * 1000):
            for cell in self._cells.values():
                self._watch(cell)
        return super().receive()

    def _watch(self, cell: _Cell) -> None:
        cell.breach = cell.breach or cells.breach(cells.members(cell.first, cell.worker), cell.memory_limit)
        if cell.breach:
            os.kill(cell.first.pid, signal.SIGKILL)

    def sweep(self) -> None:
        """Workers first, since a cell's first process cannot end until they have been waited for."""
        for worker in [worker for worker in self._cells if worker not in self.children]:
            os.kill(self._cells.pop(worker).first.pid, signal.SIGKILL)
            os.waitpid(worker, 0)
        super().sweep()
