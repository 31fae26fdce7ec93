"""The fork server inside bubblewrap. It gives each worker a cell, and watches it even while the judge is elsewhere."""

import os
import select
import signal
import sys
from dataclasses import dataclass
from functools import partial

import psutil

from kernvet.core.codec import Blob
from kernvet.process import server
from kernvet.process.channel import Channel, Message
from kernvet.process.child import GLANCE_SECONDS
from kernvet.process.sandbox import cells
from kernvet.process.sandbox import cells as caps
from kernvet.process.sandbox.rooms import Rooms, Shared


@dataclass
class _Cell:
    first: psutil.Process
    worker: psutil.Process
    memory_limit: int
    breach: str | None = None


def main(shared: str, *arguments: str) -> None:
    class Service(_Service):
        rooms = Rooms(Shared.from_json(shared))

    server.main(*arguments, service=Service)


def rehearse(shared: str) -> None:
    view = {"key": "", "folders": [], "links": {}, "files": {}}
    try:
        root = Rooms(Shared.from_json(shared)).root_of(view, Blob(), 1)
        os.waitpid(cells.fork(root, "/", lambda: None)[1], 0)
    except OSError as error:
        sys.exit(str(error))


class _Service(server.Service):
    rooms: Rooms

    def __init__(self, channel: Channel, device: str) -> None:
        super().__init__(channel, device)
        self._cells: dict[int, _Cell] = {}  # by the worker's number

    def fork(self, request: Message, blobs: list[Blob]) -> Message:
        (link, log, files), view, memory_limit = blobs, request["view"], request["memory_limit"]
        try:
            root = self.rooms.root_of(view, files, memory_limit)
            first, worker = cells.fork(root, view["folder"], partial(self._become, request["entry"], link, log))
        except OSError as error:
            return {"error": str(error)}
        self.children |= {first, worker}
        self._cells[worker] = _Cell(psutil.Process(first), psutil.Process(worker), memory_limit)
        return {"pid": worker, "first": first}

    def _become(self, entry: str, link: Blob, log: Blob) -> None:
        self.channel.connection.close()
        for folder in [folder for folder, finder in sys.path_importer_cache.items() if finder is None]:
            del sys.path_importer_cache[folder]  # the server did not find it, and the room may hold it
        server.become(entry, self.device, link, log)

    def end(self, request: Message, blobs: list[Blob]) -> Message:
        cell = self._cells.pop(request["pid"])
        os.kill(cell.first.pid, signal.SIGKILL)
        self.children.remove(cell.first.pid)  # so it is swept up, which waits until the cell is empty
        return super().end(request, blobs) | {"breach": cell.breach}

    def receive(self) -> tuple[Message, list[Blob]]:
        waiting = select.poll()
        waiting.register(self.channel.connection, select.POLLIN)
        while self._cells and not waiting.poll(GLANCE_SECONDS * 1000):
            for cell in self._cells.values():
                self._watch(cell)
        return super().receive()

    def _watch(self, cell: _Cell) -> None:
        cell.breach = cell.breach or caps.breach(caps.members(cell.first, cell.worker), cell.memory_limit)
        if cell.breach:
            os.kill(cell.first.pid, signal.SIGKILL)

    def sweep(self) -> None:
        """Workers first, since a cell's first process cannot end until they have been waited for."""
        for worker in [worker for worker in self._cells if worker not in self.children]:
            os.kill(self._cells.pop(worker).first.pid, signal.SIGKILL)
            os.waitpid(worker, 0)
        super().sweep()
