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
from contextlib import suppress
from dataclasses import replace

from kernvet.batch.executor import UNFINISHED, Task, Turns
from kernvet.core.codec import restored
from kernvet.core.result import BadInput, Result, Verdict
from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.problems import neighbours
from kernvet.problems.pair import Pair, Problem
from kernvet.process import interrupts
from kernvet.process.channel import Channel, Message

ORACLE_TASKS = 1000  # then it is started anew: it remembers a little of every seed and size that it has met
BROKEN_TRIES = 2  # a problem that fails to load this often is not loaded again, which may take a whole timeout


class Desk:
    """Obeys a pool's verbs."""

    def __init__(self, settings: Settings, locks: str, session: Session | None = None) -> None:
        self._locks, self._host = locks, Turns(locks, "cpu")
        self._turns = self._host
        self.settings, self.session = settings, session or Session(settings)
        self.session.progress, self.session.alone = lambda text: self._turns.give_way(), lambda: self._turns.alone()
        self._loaded, self._served = "", 0
        self._failures: list[tuple[Problem, str]] = []

    def start(self, judges: bool) -> Message:
        with self._host.sharing():
            self._census = census = self.session.census()
        if self.session.device != "cpu" and judges:
            self._turns = Turns(self._locks, census["identity"])
            with self._turns.sharing():
                if fault := self.session.device_fault():
                    raise BadInput(f"The device {census['identity']} does not work: {fault}.")
        return {"device": self.session.device, "count": census["count"]}

    def build(self, pair: Message, terms: Message) -> Message:
        with self._host.sharing():
            self.session.build_ahead(restored(Pair, pair), self._census["capability"])
        return {}

    def judge(self, pair: Message, terms: Message) -> Message:
        self.session.settings = replace(self.settings, **terms)
        with self._turns.sharing():
            self.session.start()
            waited, result = self._turns.waited, self._result(Task(restored(Pair, pair)))
            doubted = result.verdict is not Verdict.PASS and self.session.device != "cpu"
            if doubted and (fault := self.session.device_fault()):
                return {"dead": f"the device {self._census['identity']} stopped working: {fault}"}
        return {"result": replace(result, seconds=max(0.0, result.seconds - self._turns.waited + waited)).to_json()}

    def _result(self, task: Task) -> Result:
        try:
            self._open(task.pair.problem)
            return self.session.check(task.pair)
        except BadInput as error:
            return task.inconclusive(str(error))
        except Exception as error:
            self.session.forget()
            last = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{os.path.basename(last.filename)}:{last.lineno}"
            return task.inconclusive(f"{UNFINISHED}it met a fault of its own, {error!r} at {where}")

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
            self.session.open(problem)
        except BadInput as error:
            self._failures.append((problem, str(error)))
            raise
        self._failures = []


def _listen(channel: Channel, requests: queue.SimpleQueue[Message]) -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.put(channel.receive()[0])
    interrupts.terminate()


def _serve(channel: Channel, requests: queue.SimpleQueue[Message]) -> None:
    opening = requests.get()
    desk = Desk(restored(Settings, opening["settings"]), opening["locks"])
    with desk.session:
        while True:
            request = requests.get()
            try:
                channel.send(getattr(desk, request.pop("verb"))(**request))
            except BadInput as error:
                channel.send({"error": str(error)})


def main(descriptor: str, scratch: str) -> None:
    channel, requests = Channel(socket.socket(fileno=int(descriptor))), queue.SimpleQueue[Message]()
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
