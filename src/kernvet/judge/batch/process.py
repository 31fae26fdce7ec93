"""The pool's handle on a job's process."""

import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace

import psutil

from kernvet.judge.batch.executor import DeviceLost, Lost, Task
from kernvet.judge.batch.scratch import Scratch
from kernvet.judge.batch.turns import can_lock
from kernvet.judge.settings import Settings
from kernvet.plain import restored
from kernvet.results import BadInput, Result
from kernvet.runtime.caches import cache_folder
from kernvet.runtime.channel import Channel, Garbled, Message
from kernvet.runtime.launching import python
from kernvet.runtime.reaping import kill_trees

SHUTDOWN_SECONDS = 15.0  # it first ends its servers, which get five each


def locks_folder() -> str:
    folder = cache_folder("turns")
    if folder.name != "turns":  # a temporary one, which no other job would find
        folder.rmdir()
    elif can_lock(str(folder)):
        return str(folder)
    os.makedirs(shared := os.path.join(tempfile.gettempdir(), f"kernvet-turns-{os.getuid()}"), 0o700, exist_ok=True)
    return shared


class JobProcess:
    """It works in `folder`; if `mirrored`, that is another machine's, and each task brings all its files."""

    def __init__(
        self,
        settings: Settings,
        folder: str,
        environment: Mapping[str, str],
        *,
        judges: bool = True,
        mirrored: bool = False,
    ) -> None:
        self._settings, self._folder, self._environment = settings, folder, environment
        self._judges, self._mirrored = judges, mirrored
        self._lock, self._closed = threading.Lock(), False
        self._process: subprocess.Popen[bytes] | None = None
        self.census: Message = {}

    def start(self) -> None:
        if self.census:
            return
        try:
            with self._lock:
                self._launch()
        except OSError as error:
            raise Lost(f"a job cannot be started: {error}") from None
        self.census = self._ask({"verb": "start", "judges": self._judges}, BadInput)

    def _launch(self) -> None:
        if self._closed:
            raise Lost("its job was closed")
        root = os.path.realpath(tempfile.mkdtemp(prefix="kernvet-job-"))
        self._scratch = scratch = Scratch(root, self._folder if self._mirrored else None)
        ours, theirs = socket.socketpair()
        ours.settimeout(None)  # whatever default the caller's program has set
        self._channel = Channel(ours)
        with theirs:
            theirs.settimeout(None)
            self._process = subprocess.Popen(
                python("kernvet.judge.batch.job", str(theirs.fileno()), root),
                cwd=scratch.folder or self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        plan = replace(self._settings.plan, baseline=scratch.path(self._settings.plan.baseline))
        self._channel.send({"settings": asdict(replace(self._settings, plan=plan)), "locks": locks_folder()})

    def judge(self, task: Task) -> Result:
        reply = self._put("judge", task)
        if "dead" in reply:
            raise DeviceLost(reply["dead"])
        return restored(Result, self._scratch.hidden(reply["result"]))

    def build(self, task: Task) -> None:
        self._put("build", task)

    def _put(self, verb: str, task: Task) -> Message:
        with self._lock:
            if self._closed:
                raise Lost("its job was closed")
            try:
                self._scratch.place(task.texts)
            except OSError as error:
                raise Lost(f"its files cannot be written: {error.strerror}") from None
        return self._ask({"verb": verb, "pair": asdict(self._scratch.pair(task.pair)), "terms": task.terms}, Lost)

    def _ask(self, request: Message, failure: type[Exception]) -> Message:
        try:
            self._channel.send(request)
            reply, _ = self._channel.receive()
        except (EOFError, OSError, Garbled):
            raise Lost("its job's process ended") from None
        if "error" in reply:
            raise failure(reply["error"])
        return reply

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if process := self._process:
                with suppress(OSError):
                    self._channel.connection.shutdown(socket.SHUT_RDWR)  # a fork of ours may hold it open too
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SHUTDOWN_SECONDS)
                if process.poll() is None:
                    kill_trees([psutil.Process(process.pid)])
                    process.wait()
                self._channel.connection.close()
            if hasattr(self, "_scratch"):
                self._scratch.remove()
