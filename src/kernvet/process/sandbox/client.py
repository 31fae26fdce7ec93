"""The judge's side: handles on the sandbox's server, its rooms and its workers."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import psutil

from kernvet.core.codec import Blob
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import BadInput
from kernvet.core.stop import Cause, Stop, StopKind
from kernvet.process import tree
from kernvet.process.child import Bloated, Child, Died, Failure, Lost
from kernvet.process.forks import ForkServer, environment_with
from kernvet.process.sandbox import caps, installed
from kernvet.process.sandbox.mechanisms import Mechanism
from kernvet.process.sandbox.view import Confine, View
from kernvet.process.server import Breach, Fork

BREACHES = {
    Breach.PROCESSES: f"had more than {caps.MOST_PROCESSES} processes and was stopped",
    Breach.DISK: "wrote more than its scratch folder holds and was stopped",
}


def clean_environment() -> dict[str, str]:
    return installed.environment(environment_with({}))


class SandboxServer(ForkServer):
    def __init__(
        self,
        device: str,
        preload: tuple[str, ...],
        settings: Mapping[str, str | None],
        mechanism: Mechanism,
        readable: Sequence[str],
    ) -> None:
        super().__init__(device, preload, settings)
        self.mechanism, self.readable, self.shared = mechanism, readable, mechanism.shared(device, readable)

    def _spawn(self, descriptor: int) -> "subprocess.Popen[bytes]":
        env = {name: value for name, value in {**clean_environment(), **self.settings}.items() if value is not None}
        words = [str(descriptor), self.device, *self.preload]
        return self.mechanism.start("main", words, self.shared, env, [descriptor])

    def _forker(self, launched: psutil.Process) -> psutil.Process:
        return launched if self.mechanism.landlock else next(iter(tree.children(launched)), launched)

    def child(self, entry: str, memory_limit: int) -> Child:
        return Tenancy(self, View()).child(entry, memory_limit)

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


class Tenancy:
    """A server, to one candidate."""

    def __init__(self, server: SandboxServer, view: View) -> None:
        self.server, self.device = server, server.device
        self.furniture = view.packed(server.shared.layout)

    def start(self) -> None:
        self.server.start()

    def warm(self, module: str) -> None:
        self.server.warm(module)

    def child(self, entry: str, memory_limit: int) -> Child:
        return _Confined(_Parent(self, memory_limit), entry)

    def close(self) -> None:
        pass


class _Parent:
    """A fork server, to one child."""

    def __init__(self, tenancy: Tenancy, memory_limit: int) -> None:
        self._tenancy, self._server, self.memory_limit = tenancy, tenancy.server, memory_limit
        self.breach: Breach | None = None

    def fork(self, entry: str, link: Blob, log: Blob) -> psutil.Process:
        reply = self._server.insist(Confine(Fork(entry, link, log), self._tenancy.furniture, self.memory_limit))
        if isinstance(reply, str):
            raise BadInput(f"The sandbox could not confine a worker: {reply}.")
        self.first, self._number = self._server.found(reply[0]), reply[1]
        return self._server.found(self._number)

    def end(self, child: psutil.Process) -> int | None:
        ended = self._server.ended(child, self._number)
        self.breach = ended.breach
        return ended.status


class _Confined(Child):
    def __init__(self, parent: _Parent, entry: str) -> None:
        self._parent = parent
        super().__init__(parent, entry, parent.memory_limit)

    def ask(self, request: Request[Reply], failure: type[Failure], budgets: Mapping[str, float]) -> Reply | Failure:
        reply = super().ask(request, failure, budgets)
        return _recognised(reply) if isinstance(reply, Stop) else reply  # type: ignore[return-value]

    def pause(self) -> None:
        self._paused = caps.members(self._parent.first, self._process) if self.alive else []
        tree.send(self._paused, signal.SIGSTOP)

    def _lose(self, how: Lost | None) -> NoReturn:
        try:
            super()._lose(how)
        except Lost as lost:
            if (breach := self._parent.breach) is None:
                raise
            stopped = Died(BREACHES[breach]) if breach in BREACHES else Bloated(self.memory_limit)
            stopped.log = lost.log
            raise stopped from None


def _recognised(stop: Stop) -> Stop:
    """An exception for something that the sandbox kept from it, which only a process outside can tell."""
    if stop.kind is not StopKind.RAISED or not (Cause.DENIED in stop.causes or any(map(os.path.exists, stop.missing))):
        return stop
    return replace(stop, kind=StopKind.LACKING, causes=(Cause.DENIED, Cause.CONFINED))
