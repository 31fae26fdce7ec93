"""A job's process. It has a session, and no other job's Python holds up its clocks.

It outlives no pool, however that dies: when its socket closes it ends its session, and removes its folder.
"""

import os
import queue
import shutil
import signal
import socket
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from kernvet.batch.executor import Submission, Turns
from kernvet.core.codec import restored
from kernvet.core.options import Options
from kernvet.core.protocol import Request
from kernvet.core.result import BadInput, Code, Result, Verdict
from kernvet.judge.account import unjudged
from kernvet.judge.check import check
from kernvet.judge.session import Changed, Session
from kernvet.judge.task import Task
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Open
from kernvet.problems import neighbours
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.process import interrupts
from kernvet.process.channel import Channel
from kernvet.process.service import Answer, Asked, handle

ORACLE_TASKS = 1000  # then it is started anew: it remembers a little of every seed and size that it has met
ABANDON = "abandon"  # a message that may come at any time, and has no reply
BROKEN_TRIES = 2  # a problem that fails to load this often is not loaded again, which may take a whole timeout


@dataclass(frozen=True)
class Opening:
    """A job's first message."""

    options: Options
    locks: str  # the folder in which jobs take turns
    jobs: int = 1  # that share the machine, each with a GPU


@dataclass(frozen=True)
class Started:
    device: str
    count: int  # of the devices of its kind
    sandbox: str | None


@dataclass(frozen=True)
class Start(Request[Started]):
    judges: bool  # else it leaves the device alone


@dataclass(frozen=True)
class Build(Request[None]):
    pair: Pair


@dataclass(frozen=True)
class Dead:
    how: str  # the device stopped working


@dataclass(frozen=True)
class Judge(Request[Result | Dead | None]):
    """There is no result if it is abandoned."""

    pair: Pair
    terms: Mapping[str, Any] = field(default_factory=dict)  # options of its own
    secret_draw: int | None = None


class Desk:
    """Answers a pool's requests. In place of a reply there may be the message of a BadInput."""

    def __init__(self, opening: Opening) -> None:
        self._locks, self._host = opening.locks, Turns(opening.locks, "cpu")
        self._turns = self._host
        self.session = Session(
            opening.options, self._between_cases, alone=lambda: self._turns.alone(), jobs=opening.jobs
        )
        self._loaded, self._served = "", 0
        self._failures: list[tuple[Problem, str]] = []

    def _between_cases(self, progress: str) -> None:
        interrupts.heed()
        self._turns.give_way()

    def start(self, request: Start) -> Started:
        with self._host.sharing():
            self._census, self._gpu = self.session.count(), self.session.architecture()
        if self.session.device != "cpu" and request.judges:
            self._turns = Turns(self._locks, self._census.identity)
            with self._turns.sharing():
                if fault := self.session.device_fault():
                    raise BadInput(f"The device {self._census.identity} does not work: {fault}.")
        return Started(self.session.device, self._census.count, self.session.sandbox)

    def build(self, request: Build) -> None:
        with self._host.sharing():
            self.session.build_ahead(request.pair, self._gpu)

    def judge(self, request: Judge) -> Result | Dead | None:
        terms = {name: tuple(value) if isinstance(value, list) else value for name, value in request.terms.items()}
        try:
            return self._judged(Task(request.pair, self.session.options, request.secret_draw).using(**terms))
        except interrupts.Abandoned:
            return None
        finally:
            interrupts.abandoned.clear()

    def _judged(self, task: Task) -> Result | Dead:
        with self._turns.sharing():
            self.session.start()
            waited = self._turns.waited
            result = self._result(task)
            doubted = result.verdict is not Verdict.PASS and self.session.device != "cpu"
            if doubted and (fault := self.session.device_fault()):
                return Dead(f"the device {self._census.identity} stopped working: {fault}")
        return replace(result, seconds=max(0.0, result.seconds - self._turns.waited + waited))

    def _result(self, task: Task) -> Result:
        try:
            self._open(task.problem)
            return check(self.session, task)
        except BadInput as error:
            return unjudged(task.pair, Code.REFERENCE, str(error), blameless=not isinstance(error, Changed))
        except Exception as error:
            self.session.oracle.close()
            last = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{os.path.basename(last.filename)}:{last.lineno}"
            return Submission(task.pair).unfinished(f"it met a fault of its own, {error!r} at {where}")

    def _open(self, problem: Problem) -> None:
        """The oracle knows a problem by its path, and must not answer for what was there before."""
        loaded, self._served = neighbours.digest(neighbours.files_of_problem(problem)), self._served + 1
        if loaded != self._loaded or self._served > ORACLE_TASKS:
            self.session.forget()
            self._loaded, self._served, self._failures = loaded, 1, []
        self._failures = [failure for failure in self._failures if failure[0] == problem]
        if len(self._failures) >= BROKEN_TRIES:
            raise BadInput(self._failures[-1][1])
        try:
            require_file(problem.path)
            with suppress(Unable):  # the check says so
                self.session.oracle.ask(Open(problem))
        except BadInput as error:
            self._failures.append((problem, str(error)))
            raise
        self._failures = []


def _listen(channel: Channel, requests: queue.SimpleQueue[object]) -> None:
    with suppress(EOFError, OSError):
        while True:
            if (message := channel.receive()[0]) == ABANDON:
                interrupts.abandoned.set()
            else:
                requests.put(message)
    interrupts.terminate()


def _serve(channel: Channel, requests: queue.SimpleQueue[object]) -> None:
    desk = Desk(restored(Opening, requests.get()))
    with desk.session:
        while True:
            question = restored(Asked, requests.get())
            try:
                channel.send(Answer(reply=handle(desk, question, ())))
            except BadInput as error:
                channel.send(Answer(failure=str(error)))


def main(descriptor: str, scratch: str) -> None:
    channel, requests = Channel(socket.socket(fileno=int(descriptor))), queue.SimpleQueue[object]()
    channel.connection.set_inheritable(False)
    try:
        with suppress(KeyboardInterrupt, ConnectionError), interrupts.interruptible():
            signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the thread that started us may have blocked some
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            threading.Thread(target=_listen, args=(channel, requests), daemon=True).start()
            _serve(channel, requests)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        shutil.rmtree(scratch, ignore_errors=True)
