"""The judge's side: starts a fork server under bubblewrap, and has handles on it, its rooms and its workers."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import psutil

from kernvet.core.caches import cache_home
from kernvet.core.codec import Blob
from kernvet.core.result import BadInput, Remedy
from kernvet.process import tree
from kernvet.process.child import Bloated, Child, Died, Lost
from kernvet.process.forks import ForkServer, environment_with, python
from kernvet.process.sandbox import cells, installed, linux
from kernvet.process.sandbox.installed import Layout
from kernvet.process.sandbox.rooms import ROOMS, Confine, Shared, View
from kernvet.process.server import Breach, Fork

ISOLATION = (
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try --hostname localhost "
    "--as-pid-1 "  # so that the kernel ends every worker with the server
    "--cap-add ALL "  # within these namespaces only; a worker drops them
    f"--proc /proc --tmpfs /tmp --tmpfs {ROOMS} --chdir /"
)
REHEARSAL_SECONDS = 60.0  # it imports no torch, so only one that is stuck takes this long
ADVICE = "It needs user namespaces, which a container or a security policy may forbid: see docs/sandbox.md."


# Starting a program of ours under bubblewrap, and whether this machine allows that.


def shared_for(device: str, readable: Sequence[str]) -> Shared:
    for path in readable:
        if not os.path.exists(path):
            raise BadInput(f"--sandbox-read {path}: no such file or folder.")
    layout = Layout.of([*installed.paths(device), *readable])
    if whole := [place for place in ("/tmp", "/dev", "/proc") if layout.holds(place)]:
        raise BadInput(f"--sandbox cannot show all of {whole[0]}, since it has its own. Name a folder below it.")
    return Shared(layout, installed.nodes(device), os.path.realpath(cache_home()))


def start(
    function: str, words: Sequence[str], shared: Shared, env: Mapping[str, str], passed: Sequence[int], **more: Any
) -> "subprocess.Popen[bytes]":
    """Runs a function of `service`, which is given `shared` and then the words."""
    rules = Blob()
    os.pwrite(rules.descriptor, linux.program(os.uname().machine), 0)
    command = [_program(), *ISOLATION.split(), "--seccomp", str(rules.descriptor), *_mounts(shared)]
    # As arguments, or a setting such as LD_PRELOAD would apply to bubblewrap itself.
    command += [word for setting in env.items() for word in ("--setenv", *setting)]
    command += python("kernvet.process.sandbox.service", json.dumps(asdict(shared)), *words, function=function)
    quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return subprocess.Popen(
        command, env={}, pass_fds=[*passed, rules.descriptor], start_new_session=True, **quiet, **more
    )


def _mounts(shared: Shared) -> list[str]:
    layout = shared.layout
    words = [word for folder in layout.folders for word in ("--dir", folder)]
    words += [word for link, target in layout.links.items() for word in ("--symlink", target, link)]
    words += [word for place in layout.places for word in ("--ro-bind", place, place)]
    return words + [word for node in shared.nodes for word in ("--dev-bind", node, node)]


def _program() -> str:
    if sys.platform != "linux" or os.uname().machine not in linux.MACHINES:
        raise BadInput(f"--sandbox needs Linux on {' or '.join(linux.MACHINES)}.")
    if (found := shutil.which("bwrap")) is None:
        raise BadInput("--sandbox needs bubblewrap, and bwrap is not on the PATH. Install it: apt install bubblewrap.")
    return found


def require(readable: Sequence[str] = ()) -> None:
    """Raises BadInput unless a worker can be confined here."""
    _rehearse(_program(), tuple(readable))


@cache
def _rehearse(program: str, readable: tuple[str, ...]) -> None:
    """Every step, but without torch, so that a run is refused before it has begun."""
    shared, env = shared_for("cpu", readable), installed.environment(os.environ)
    try:
        with start("rehearse", [], shared, env, [], stderr=subprocess.PIPE) as process:
            try:
                said = process.communicate(timeout=REHEARSAL_SECONDS)[1].decode(errors="replace")
            finally:
                process.kill()
    except (OSError, subprocess.TimeoutExpired) as error:
        why = getattr(error, "strerror", "it does not end")
        raise BadInput(f"--sandbox cannot run {program}: {why}.", remedy=Remedy.DOCTOR) from None
    if process.returncode:
        reason = said.strip().rpartition("\n")[2].rstrip(".") or f"{program} ended with status {process.returncode}"
        raise BadInput(f"--sandbox does not work here: {reason}. {ADVICE}", remedy=Remedy.DOCTOR)


# The handles.


def clean_environment() -> dict[str, str]:
    return installed.environment(environment_with({}))


class SandboxServer(ForkServer):
    def __init__(
        self, device: str, preload: tuple[str, ...], settings: Mapping[str, str | None], readable: Sequence[str]
    ) -> None:
        super().__init__(device, preload, settings)
        self.readable, self.shared = readable, shared_for(device, readable)

    def _spawn(self, descriptor: int) -> "subprocess.Popen[bytes]":
        require(self.readable)
        chosen = {**clean_environment(), "XDG_CACHE_HOME": self.shared.cache_home, **self.settings}
        env = {name: value for name, value in chosen.items() if value is not None}
        return start("main", [str(descriptor), self.device, *self.preload], self.shared, env, [descriptor])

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
        self.furniture = view.packed(server.shared.layout)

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
        self.breach: Breach | None = None

    def fork(self, entry: str, link: Blob, log: Blob) -> psutil.Process:
        reply = self._server.insist(Confine(Fork(entry, link, log), self._room.furniture, self.memory_limit))
        if isinstance(reply, str):
            raise BadInput(f"--sandbox could not confine a worker: {reply}.")
        self.first, self._number = self._server.found(reply[0]), reply[1]
        return self._server.found(self._number)

    def end(self, child: psutil.Process) -> int | None:
        ended = self._server.ended(child, self._number)
        self.breach = ended.breach
        return ended.status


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
            crowded = Died(f"had more than {cells.MOST_PROCESSES} processes and was stopped")
            stopped = Bloated(self.memory_limit) if self._cell.breach is Breach.MEMORY else crowded
            stopped.log = lost.log
            raise stopped from None
