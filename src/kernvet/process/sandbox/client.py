"""The judge's handles on a sandboxed fork server, on one candidate's room in it, and on a worker there."""

import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import psutil

from kernvet.core.codec import Blob
from kernvet.core.result import BadInput
from kernvet.process import tree
from kernvet.process.channel import Message
from kernvet.process.child import Bloated, Child, Died, Lost
from kernvet.process.forks import ForkServer, environment_with
from kernvet.process.sandbox import bubblewrap, cells, installed
from kernvet.process.sandbox.rooms import View


def clean_environment() -> dict[str, str]:
    return installed.environment(environment_with({}))


class SandboxServer(ForkServer):
    def __init__(
        self, device: str, preload: tuple[str, ...], settings: Mapping[str, str | None], readable: Sequence[str]
    ) -> None:
        super().__init__(device, preload, settings)
        self.readable, self.shared = readable, bubblewrap.shared_for(device, readable)

    def _spawn(self, descriptor: int) -> "subprocess.Popen[bytes]":
        bubblewrap.require(self.readable)
        chosen = {**clean_environment(), "XDG_CACHE_HOME": self.shared.cache_home, **self.settings}
        env = {name: value for name, value in chosen.items() if value is not None}
        return bubblewrap.start("main", [str(descriptor), self.device, *self.preload], self.shared, env, [descriptor])

    def _forker(self, launched: psutil.Process) -> psutil.Process:
        return next(iter(tree.children(launched)), launched)

    def child(self, entry: str, memory_limit: int) -> Child:
        return Room(self, View()).child(entry, memory_limit)

    def found(self, number: int) -> psutil.Process:
        """The child that the server knows by this number, which is another in our namespace."""
        depth = len(_numbers(self.pid)) - 1
        for child in tree.children(psutil.Process(self.pid)):
            if _numbers(child.pid)[depth] == number:
                return child
        raise ProcessLookupError(number)


def _numbers(pid: int) -> list[int]:
    """In our namespace, and in each below it."""
    status = Path(f"/proc/{pid}/status").read_bytes()
    return [int(word) for word in status.partition(b"\nNSpid:")[2].partition(b"\n")[0].split()]


class Room:
    """A server, to one candidate."""

    def __init__(self, server: SandboxServer, view: View) -> None:
        self.server, self.device = server, server.device
        self.view, self.files = view.packed(server.shared.layout)

    def start(self) -> None:
        self.server.start()

    def child(self, entry: str, memory_limit: int) -> Child:
        return _Confined(_Cell(self, memory_limit), entry)

    def close(self) -> None:
        pass


class _Cell:
    """A fork server, to one child."""

    def __init__(self, room: Room, memory_limit: int) -> None:
        self._room, self._server, self.memory_limit = room, room.server, memory_limit
        self.breach: str | None = None

    def fork(self, entry: str, link: Blob, log: Blob) -> psutil.Process:
        request = {"verb": "fork", "entry": entry, "view": self._room.view, "memory_limit": self.memory_limit}
        reply = self._server.insist(request, link, log, self._room.files)
        if "error" in reply:
            raise BadInput(f"--sandbox could not confine a worker: {reply['error']}.")
        self._number, self.first = reply["pid"], self._server.found(reply["first"])
        return self._server.found(self._number)

    def end(self, child: psutil.Process) -> int | None:
        reply: Message = self._server.ended(child, self._number)
        self.breach = reply.get("breach")
        return reply.get("status")


class _Confined(Child):
    def __init__(self, cell: _Cell, entry: str) -> None:
        self._cell = cell
        super().__init__(cell, entry, cell.memory_limit)

    def pause(self) -> None:
        self._paused = cells.members(self._cell.first, self._process) if self.alive else []
        tree.send(self._paused, signal.SIGSTOP)

    def _lose(self, how: Lost | None) -> NoReturn:
        try:
            super()._lose(how)
        except Lost as lost:
            if self._cell.breach is None:
                raise
            bloated = Bloated(self.memory_limit)
            stopped = bloated if self._cell.breach == str(bloated) else Died(self._cell.breach)
            stopped.log = lost.log
            raise stopped from None
