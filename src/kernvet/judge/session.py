"""A run: one fork server and one oracle, and any number of candidates."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from typing import Self

from kernvet.core.case import Case
from kernvet.core.result import BadInput, Result, Verdict
from kernvet.judge import confinement
from kernvet.judge.account import Account
from kernvet.judge.examination import Progress
from kernvet.judge.fitting import Fitting
from kernvet.judge.opening import Opening
from kernvet.judge.rerun import question_of, rerun
from kernvet.judge.saving import require_folder
from kernvet.judge.settings import Settings
from kernvet.oracle import client as oracle
from kernvet.probes.rig import Rig
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.problems.suites.declaration import Platform
from kernvet.problems.suites.module import stock_of
from kernvet.process.channel import Message
from kernvet.process.child import Lost, Server, tells_of_a_kill
from kernvet.process.forks import ForkServer
from kernvet.process.sandbox import bubblewrap
from kernvet.process.servers import Servers, Stock
from kernvet.process.tree import machine_memory
from kernvet.worker import client as worker

Work = Callable[[Rig, Settings], Account]
CENSUS, AHEAD = "kernvet.backends.census:main", "kernvet.worker.ahead:main"
CENSUS_SECONDS = 60.0  # a device that takes longer to add eight numbers is dead


class Session:
    """Its methods raise BadInput if the problem is broken."""

    def __init__(
        self, settings: Settings, progress: Progress = lambda text: None, server: Server | None = None
    ) -> None:
        self.settings, self.progress = settings, progress
        self.alone: Callable[[], AbstractContextManager[object]] = nullcontext  # is entered for a timing
        self._server: Server = server or ForkServer(settings.device, (oracle.MODULE, worker.MODULE))
        self._servers = Servers(self._server, (worker.MODULE,))
        self._oracle = oracle.Oracle(self._server, self._oracle_server, settings.timeout, settings.compile_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._servers.close()

    @property
    def device(self) -> str:
        """As it was asked for, until the session has started."""
        return self._server.device

    def start(self) -> None:
        if self.settings.sandbox:
            bubblewrap.require(self.settings.sandbox_read)
        self._server.start()

    def open(self, problem: Problem) -> None:
        require_file(problem.path)
        with suppress(oracle.Unable):  # a check says so
            self._oracle.ask("open", problem)

    def forget(self) -> None:
        """Drop all that the oracle has made, as when its problem's file has changed."""
        self._oracle.close()

    def census(self) -> Message:
        """The `count` of devices of this kind, and this one's `identity` and `capability`."""
        self.start()
        told = self._ask_census("count")
        if "failure" in told:
            raise BadInput(f"kernvet cannot count the devices: {told['failure']['message']}.")
        cuda = self.device.startswith("cuda")
        return told | {"capability": self._ask_census("capability").get("capability") if cuda else None}

    def device_fault(self) -> str:
        """What is wrong with the device, as a new process finds it."""
        return str(self._ask_census("check").get("failure", {}).get("message", ""))

    def _ask_census(self, verb: str) -> Message:
        try:
            with closing(self._server.child(CENSUS, machine_memory())) as child:
                return child.ask({"verb": verb}, budgets={"running": CENSUS_SECONDS})[0]
        except (Lost, BadInput) as error:
            return {
                "failure": {"message": f"the process that tried it {error}" if isinstance(error, Lost) else str(error)}
            }

    def build_ahead(self, pair: Pair, capability: list[int] | None) -> None:
        """Fill the cache of extensions. Whatever goes wrong here goes wrong again in the check, which reports it."""
        if self.settings.sandbox:  # what is built there stays in this session
            return
        limits = self.settings.limits(on_cpu=self.device == "cpu")
        budgets = {"running": worker.LOADING_SECONDS, "compiling": limits.compile_seconds}
        request = {"problem": pair.problem.to_json(), "candidate": pair.candidate, "capability": capability}
        with (
            suppress(Lost, BadInput),
            closing(self._server_for(pair).child(AHEAD, limits.memory_bytes)) as child,
        ):
            child.ask({"verb": "load", **request}, budgets=budgets)

    def check(self, pair: Pair) -> Result:
        return self.settle(pair, lambda rig, settings: Fitting(rig, pair, settings, self.progress).examine())

    def settle(self, pair: Pair, work: Work, settings: Settings | None = None) -> Result:
        """A machine that runs out of memory kills any large process, so a kill that did not replay is no verdict."""
        first = self.judge(pair, work, settings)
        if not (once := [f.message for f in first.findings if tells_of_a_kill(f.message) and not f.replays_failed]):
            return first
        second = self.judge(pair, work, settings)
        return replace(second, notes=(*second.notes, f"it was judged twice, since the first time: {once[0]}"))

    def replay(self, pair: Pair, cases: list[Case], repeat: int) -> Result:
        questions = [question_of(case, self.settings.demands) for case in cases]
        return self.judge(pair, lambda rig, settings: rerun(rig, pair, settings, questions, repeat))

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

    def judge(self, pair: Pair, work: Work, settings: Settings | None = None) -> Result:
        """`settings` stand in for the session's own, but for the device and the oracle's time limits."""
        for path in (pair.problem.path, pair.candidate) if self._server.reads_files else ():
            require_file(path)
        if self.settings.save is not None:
            require_folder(self.settings.save)
        if self.settings.sandbox and pair.problem.suite is not None:
            raise BadInput("--sandbox cannot hold a suite: its file imports the kernel, and runs outside.")
        self.progress("loading and sizing the problem")
        self.start()
        started = time.monotonic()
        try:
            if pair.problem.suite is not None:
                pair = replace(pair, environment=self._oracle.ask("environment", pair.problem)[0]["environment"])
            result = self._result(pair, work, replace(settings or self.settings, device=self._server.device))
        except oracle.Unable as unable:
            result = Account(reason=str(unable)).result(pair)
        return replace(result, seconds=time.monotonic() - started)

    def _server_for(self, pair: Pair) -> Server:
        """Of every process that imports the candidate."""
        if self.settings.sandbox:
            return confinement.room_for(pair, self._servers.sandboxed(pair.environment, self.settings.sandbox_read))
        return self._servers.stocked(pair.environment, self._stock(pair.problem))

    def _oracle_server(self, problem: Problem) -> Server:
        return self._servers.stocked({}, self._stock(problem))

    def _stock(self, problem: Problem) -> Stock | None:
        """On a GPU an import may start the driver, which no child could use. A target is named only to a worker."""
        wanted = problem.suite is not None and self.device == "cpu" and not self.settings.target
        return stock_of(problem.path, problem.imports) if wanted else None

    def _rig(self, settings: Settings) -> Rig:
        limits = settings.limits(on_cpu=settings.device == "cpu")
        rig = Rig(self._server, self._oracle, limits, settings.precision, settings.tolerances, settings.demands)
        return replace(rig, alone=self.alone, server_for=self._server_for)

    def _result(self, pair: Pair, work: Work, settings: Settings) -> Result:
        opened = Opening(self._oracle, pair.problem)
        account = work(replace(self._rig(settings), server=self._server_for(pair)), settings)
        described, _ = self._oracle.ask("describe", pair.problem.at(account.cut))
        account.notes += described["notes"]
        if pair.problem.math_sdpa and account.speedup:
            account.notes.append("both sides were timed with --math-sdpa, which slows torch's own attention")
        account.notes += opened.notes
        result = account.result(pair)
        if self.settings.sandbox and result.verdict is Verdict.ERROR:
            alone = self._server_for(replace(pair, candidate=pair.problem.path))
            confinement.require_loadable(pair.problem.at(account.cut), alone, self._rig(settings).limits)
        return replace(result, config=described["config"], reduced=opened.cuts(account.cut), platform=opened.platform)
