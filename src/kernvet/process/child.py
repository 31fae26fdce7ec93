"""The judge's handle on an oracle or a worker: sends it a request, and watches its clock, memory and output."""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Mapping
from typing import Any, NoReturn, Protocol, TypeVar

import psutil

from kernvet.core.codec import Blob, Garbled, restored
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import Read
from kernvet.process import interrupts, reads, tree
from kernvet.process.channel import Channel
from kernvet.process.service import Answer, asked, understood

GLANCE_SECONDS = 0.05  # between looks at a child: a runaway allocation gains some hundred megabytes in that time
LOG_BYTES = 2000  # of a child's output, only the end is kept
LONGEST_PATH = 4096
LAST_WORDS_SECONDS = 1.0  # a child that has closed its channel gets this long to end by itself
WAITING = "waiting for another process to build the same extension"  # a phase
COMPILERS = {"ninja", "cc1", "cc1plus", "nvcc", "cicc", "ptxas", "hipcc", "clang", "clang++", "ld"}

Failure = TypeVar("Failure")


class Lost(Exception):
    """The child is gone, and the message says how. `log` is the end of its output."""

    log = ""


class Died(Lost):
    pass


class Killed(Died):
    """As by a machine that ran out of memory."""


class Bloated(Died):
    """It was stopped for the memory that it held."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"used more than {limit / 2**30:.3g} GiB of memory and was stopped")


class TimedOut(Lost):
    def __init__(self, phase: str, seconds: float) -> None:
        super().__init__(f"was still {phase} after {seconds:g} s")
        self.phase, self.seconds = phase, seconds


class Handle(Protocol):
    """An oracle or a worker, in a process of its own or in ours."""

    reads: list[Read]  # the user's files that it has opened or imported

    @property
    def running(self) -> bool: ...

    def ask(self, request: Request[Reply], failure: type[Failure], budgets: Mapping[str, float]) -> Reply | Failure: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def close(self) -> object: ...


class Server(Protocol):
    device: str

    def start(self) -> None: ...

    def warm(self, module: str) -> None: ...

    def child(self, entry: str, memory_limit: int) -> Handle: ...

    def close(self) -> None: ...


class Parent(Protocol):
    def fork(self, entry: str, link: Blob, log: Blob) -> psutil.Process: ...

    def end(self, child: psutil.Process) -> int | None: ...


class Child:
    def __init__(self, server: Parent, entry: str, memory_limit: int) -> None:
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        self.server, self.memory_limit = server, memory_limit
        self._channel, self._output, self._log = Channel(ours), Blob(reading), b""
        self._process = server.fork(entry, Blob(theirs.detach()), Blob(writing))
        self._pulse, self._poller = tree.Pulse(self._process), select.poll()
        for descriptor in (ours.fileno(), reading):
            self._poller.register(descriptor, select.POLLIN)
        self._compiler_runs = False
        self._paused: list[Any] = []
        self.reads: list[Read] = []
        self.alive = True

    @property
    def running(self) -> bool:
        return self.alive and self._pulse.beats()

    def ask(self, request: Request[Reply], failure: type[Failure], budgets: Mapping[str, float]) -> Reply | Failure:
        """`budgets` has the seconds allowed in each phase. A child is "running" until it names another phase."""
        try:
            self._channel.connection.settimeout(budgets["running"])
            self._channel.send(asked(request))
            return understood(*self._await(budgets), request, failure)
        except TimeoutError:
            self._lose(TimedOut("running", budgets["running"]))
        except (EOFError, ConnectionError):
            self._lose(None)
        except Garbled:
            self._lose(Died("wrote to kernvet's own channel"))

    def _await(self, budgets: Mapping[str, float]) -> tuple[Answer, list[Blob]]:
        phase, spent, glanced = "running", dict.fromkeys(budgets, 0.0), time.monotonic()
        self._compiler_runs = False
        while True:
            while taken := self._channel.take():
                if read := (answer := restored(Answer, taken[0])).read:
                    self.reads += [read] if len(self.reads) < reads.MOST and len(read.path) <= LONGEST_PATH else []
                elif answer.phase is None:
                    return answer, taken[1]
                else:
                    phase = answer.phase if answer.phase in budgets else "running"
            before = time.monotonic()
            ready = self._listen()
            charged = "compiling" if self._compiler_runs and "compiling" in budgets else phase
            # Capped, so that the time for which this process was itself suspended is not charged.
            spent[charged] += min(time.monotonic() - before, 10 * GLANCE_SECONDS)
            if (not ready and spent[charged] > budgets[charged]) or spent[charged] > budgets[charged] + GLANCE_SECONDS:
                self._lose(TimedOut(charged, budgets[charged]))
            if not ready and time.monotonic() - glanced >= GLANCE_SECONDS:
                self._glance()
                glanced = time.monotonic()

    def _listen(self) -> bool:
        """Wait a moment, draining the child's output. True if it sent something on its channel."""
        ready = [descriptor for descriptor, _ in self._poller.poll(GLANCE_SECONDS * 1000)]
        if self._output.descriptor in ready:
            self._drain()
        if spoke := self._channel.connection.fileno() in ready:
            self._channel.fill()
        return spoke

    def _drain(self) -> None:
        if data := os.read(self._output.descriptor, 2**16):
            self._log = (self._log + data)[-LOG_BYTES:]
        else:
            with contextlib.suppress(KeyError):
                self._poller.unregister(self._output.descriptor)

    def _glance(self) -> None:
        if interrupts.abandoned.is_set():
            self.close()
            raise interrupts.Abandoned
        if tree.has_ended(self._process):
            self._lose(None)
        family = tree.tree(self._process)
        self._compiler_runs = any(tree.name_of(member) in COMPILERS for member in family[1:])
        if max(map(tree.private_bytes, family), default=0) > self.memory_limit:
            self._lose(Bloated(self.memory_limit))

    def _lose(self, how: Lost | None) -> NoReturn:
        """End the child and raise `how`; if None, the child ended by itself and its status says how."""
        deadline = time.monotonic() + LAST_WORDS_SECONDS
        while how is None and not tree.has_ended(self._process) and time.monotonic() < deadline:
            time.sleep(GLANCE_SECONDS / 10)
        status = self.close()
        with contextlib.suppress(BlockingIOError):
            os.set_blocking(self._output.descriptor, False)
            self._drain()
        lost = how or (Killed if status in (None, -signal.SIGKILL) else Died)(_describe(status))
        lost.log = self._log.decode(errors="replace")
        raise lost from None

    def pause(self) -> None:
        """With all that it started, so that none of it takes time from another child."""
        self._paused = tree.tree(self._process) if self.alive else []
        tree.send(self._paused, signal.SIGSTOP)

    def resume(self) -> None:
        tree.send(self._paused, signal.SIGCONT)
        self._paused = []

    def close(self) -> int | None:
        if not self.alive:
            return None
        self.alive = False
        status = self.server.end(self._process)
        self._channel.connection.close()
        return status


def _describe(status: int | None) -> str:
    if status is None:
        return "died, and took the process that started it along"
    if status >= 0:
        return f"ended its process with status {status}"
    with contextlib.suppress(ValueError):
        return f"died of {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    return f"died of signal {-status}"
