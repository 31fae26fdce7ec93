"""A run: one fork server and one oracle, and any number of candidates."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from kernvet.judge.account import Account
from kernvet.judge.examination import Progress
from kernvet.judge.fitting import Fitting
from kernvet.judge.rerun import question_of, rerun
from kernvet.judge.saving import require_folder
from kernvet.judge.settings import Settings
from kernvet.oracle import client as oracle
from kernvet.probes.rig import Rig
from kernvet.problems.suite import Case, Problem, Suite
from kernvet.problems.suitefiles.conditions import Platform
from kernvet.results import BadInput, Result
from kernvet.runtime.children import Server
from kernvet.runtime.forks import ForkServer
from kernvet.runtime.servers import Servers
from kernvet.worker import client as worker

Work = Callable[[Rig, Settings], Account]


def require_file(path: str) -> None:
    if not os.path.isfile(path):
        raise BadInput(f"{path} is a folder. Name a Python file." if os.path.isdir(path) else f"{path}: no such file.")


class Session:
    """Its methods raise BadInput if the problem is broken."""

    def __init__(
        self, settings: Settings, progress: Progress = lambda text: None, server: Server | None = None
    ) -> None:
        self.settings, self.progress = settings, progress
        self._server: Server = server or ForkServer(settings.device, (oracle.MODULE, worker.MODULE))
        self._servers = Servers(self._server, (worker.MODULE,))
        self._oracle = oracle.Oracle(self._server, settings.timeout, settings.compile_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._servers.close()

    def check(self, suite: Suite) -> Result:
        return self.judge(suite, lambda rig, settings: Fitting(rig, suite, settings, self.progress).examine())

    def replay(self, suite: Suite, cases: list[Case], repeat: int) -> Result:
        questions = [question_of(case, self.settings.demands) for case in cases]
        return self.judge(suite, lambda rig, settings: rerun(rig, suite, settings, questions, repeat))

    def platform(self, problem: Problem) -> Platform:
        self._server.start()
        try:
            told, _ = self._oracle.ask("platform", problem)
        except oracle.Unable as unable:
            raise BadInput(f"kernvet cannot open the device: {unable}.") from None
        return Platform(device=told["device"], arch=told["arch"] or self.settings.target)

    def rig(self) -> Rig:
        """For the commands that ask about a problem, and run no candidate."""
        self._server.start()
        return self._rig(replace(self.settings, device=self._server.device))

    def judge(self, suite: Suite, work: Work, settings: Settings | None = None) -> Result:
        """`settings` stand in for the session's own, but for the device and the oracle's time limits."""
        for path in (suite.problem.path, suite.candidate) if self._server.reads_files else ():
            require_file(path)
        if self.settings.save is not None:
            require_folder(self.settings.save)
        self.progress("loading and sizing the problem")
        self._server.start()
        started = time.monotonic()
        try:
            if suite.problem.suite is not None:
                suite = replace(suite, environment=self._oracle.ask("environment", suite.problem)[0]["environment"])
            result = self._result(suite, work, replace(settings or self.settings, device=self._server.device))
        except oracle.Unable as unable:
            result = Account(reason=str(unable)).result(suite)
        return replace(result, seconds=time.monotonic() - started)

    def _rig(self, settings: Settings) -> Rig:
        limits = settings.limits(on_cpu=settings.device == "cpu")
        return Rig(self._server, self._oracle, limits, settings.precision, settings.tolerances, settings.demands)

    def _result(self, suite: Suite, work: Work, settings: Settings) -> Result:
        opened, _ = self._oracle.ask("open", suite.problem)
        account = work(replace(self._rig(settings), server=self._servers.started(suite.environment)), settings)
        described, _ = self._oracle.ask("describe", suite.problem.at(account.cut))
        account.notes += described["notes"]
        if suite.problem.math_sdpa and account.speedup:
            account.notes.append("both sides were timed with --math-sdpa, which slows torch's own attention")
        if not opened["tested"]:
            account.notes.append(f"kernvet's support for {settings.device} has not been tested on a real device")
        reduced = {name: {"given": opened["given"][name], "used": size} for name, size in account.cut.items()}
        result = account.result(suite)
        return replace(result, config=described["config"], reduced=reduced or None, platform=opened["platform"])
