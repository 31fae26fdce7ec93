"""The judge's handle on a fork server."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from kernvet.core.codec import Blob, restored
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import BadInput, Remedy
from kernvet.process.channel import Channel
from kernvet.process.child import Child
from kernvet.process.server import End, Ended, Fork, Greeting, Warm
from kernvet.process.service import Answer, asked, understood
from kernvet.process.tree import kill_trees

ENVIRONMENT = {
    "OMP_WAIT_POLICY": "passive",  # two processes that take turns slow each other fourfold if idle threads spin
    "OPENBLAS_NUM_THREADS": "1",  # numpy's spin regardless, and an interpreted `tl.dot` is too small to share out
    "PYTHONHASHSEED": "0",  # so that verdicts repeat
}
SHUTDOWN_SECONDS = 5.0
REPLY_SECONDS = 60.0  # to fork, or to reap a child that holds many gigabytes


# The command that runs a function of ours in a new Python process.


def python(module: str, *words: str, function: str = "main") -> list[str]:
    """Without -P the working folder would shadow torch. Our own folder comes last, for a run from a checkout."""
    script = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import {function}; {function}(*sys.argv[1:])"
    return [sys.executable, "-P", "-u", "-c", script, str(Path(__file__).parents[2]), *words]


def environment_with(settings: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**ENVIRONMENT, **os.environ, **settings}.items() if value is not None}


class ForkServer:
    """Started on first use, and again if a candidate kills it."""

    def __init__(self, device: str, preload: tuple[str, ...], settings: Mapping[str, str | None] | None = None) -> None:
        self.device, self.preload, self.settings = device, preload, settings or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._ready, self.pid = False, 0  # of the process that forks

    def start(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._process = self._spawn(theirs.fileno())
        try:
            greeting = restored(Greeting, self._channel.receive()[0])
        except EOFError:
            raise BadInput("kernvet cannot start: importing torch ended the process.", remedy=Remedy.DOCTOR) from None
        if greeting.error is not None:
            raise BadInput(greeting.error, remedy=Remedy.DOCTOR)
        self.device, self._ready = greeting.device, True
        self.pid = self._forker(psutil.Process(self._process.pid)).pid
        ours.settimeout(REPLY_SECONDS)

    def _spawn(self, descriptor: int) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            python("kernvet.process.server", str(descriptor), self.device, *self.preload),
            env=environment_with(self.settings),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[descriptor],
            start_new_session=True,  # Ctrl-C reaches the judge alone, which then ends the others in order
        )

    def _forker(self, launched: psutil.Process) -> psutil.Process:
        return launched

    def child(self, entry: str, memory_limit: int) -> Child:
        return Child(self, entry, memory_limit)

    def warm(self, module: str) -> None:
        self.insist(Warm(module))

    def fork(self, entry: str, link: Blob, log: Blob) -> psutil.Process:
        return psutil.Process(self.insist(Fork(entry, link, log)))

    def insist(self, request: Request[Reply]) -> Reply:
        try:
            self.start()
            return self._ask(request)
        except (EOFError, OSError):  # it was killed a moment ago
            self._ready = False
            self.close()
            self.start()
            return self._ask(request)

    def owns(self, child: psutil.Process) -> bool:
        """Whether the child's server still lives. If not, the child is being killed."""
        try:
            return self._process is not None and child.ppid() == self.pid and self._process.poll() is None
        except psutil.Error:
            return False

    def end(self, child: psutil.Process) -> int | None:
        """End a child and all that it started. Returns its exit status, negative for a signal; None if that is lost."""
        return self.ended(child, child.pid).status

    def ended(self, child: psutil.Process, number: int) -> Ended:
        """The server knows the child by `number`."""
        try:
            if self.owns(child):
                return self._ask(End(number))
        except (EOFError, OSError):
            self._ready = False
            self.close()
        kill_trees([child])
        return Ended()

    def _ask(self, request: Request[Reply]) -> Reply:
        self._channel.send(asked(request))
        return understood(restored(Answer, self._channel.receive()[0]), (), request, str)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        self._channel.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SHUTDOWN_SECONDS if self._ready else 0)
        if process.poll() is None:
            kill_trees([psutil.Process(process.pid)])
            process.wait()
        self._ready = False
