"""The processes of a run: its fork servers and its oracle, which any number of tasks share."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

from kernvet.backends import census
from kernvet.core.options import COMPILE, MEMORY, Options
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import BadInput, Remedy
from kernvet.judge import confinement
from kernvet.oracle import client as oracle
from kernvet.oracle.requests import Identify, Opened
from kernvet.problems import neighbours
from kernvet.problems.pair import Pair, Problem
from kernvet.problems.suites import Platform, stock_of
from kernvet.problems.text import skim
from kernvet.process.child import Lost, Server
from kernvet.process.forks import ForkServer
from kernvet.process.sandbox import client, mechanisms
from kernvet.process.server import Stock
from kernvet.process.servers import Servers
from kernvet.process.tree import machine_memory
from kernvet.worker import client as worker
from kernvet.worker.requests import BuildAhead, Sow, Sown

CENSUS, AHEAD, SEEDS = "kernvet.backends.census:main", "kernvet.worker.ahead:main", "kernvet.worker.seeds:main"
OF_BUILDS = "setuptools"  # torch's builder imports it, which takes each new worker longer than its calls do
SEED_SECONDS = 600.0  # a precompiled header takes some tens of seconds, and another job may be at it
LEAST_MEMORY = 2**35  # of a job, however many there are: a limit that is too low would fail honest candidates
CENSUS_SECONDS = 60.0  # a device that takes longer to add eight numbers is dead


class Changed(BadInput):
    """A problem was edited while it was in use, perhaps by a candidate."""


class Session:
    """Of its `options`, it heeds the device, the sandbox and the oracle's time limits. The rest are a task's default.

    `progress` is told of each step, between cases. `alone` is entered for a timing. `jobs` counts the sessions that
    share the machine, each with a GPU. `environment` is added to that of its processes.
    """

    def __init__(
        self,
        options: Options,
        progress: Callable[[str], None] = lambda text: None,
        *,
        server: Server | None = None,
        alone: Callable[[], AbstractContextManager[object]] = nullcontext,
        jobs: int = 1,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.memory = min(machine_memory(), max(LEAST_MEMORY, machine_memory() // jobs))  # its share of the host's
        self.options, self.progress, self.alone = options, progress, alone
        self._server: Server = server or ForkServer(options.device, (oracle.MODULE, worker.MODULE), environment)
        self._servers = Servers(self._server, (worker.MODULE,))
        self.oracle = oracle.Oracle(self._oracle_server, options.timeout, options.compile_timeout, self.memory)
        self._sources: dict[str, Mapping[str, str]] = {}  # by problem
        self._seeds: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._servers.close()
        if "on_the_cpu" in vars(self):
            self.on_the_cpu.__exit__()

    @cached_property
    def on_the_cpu(self) -> "Session":
        """Beside one on a GPU, for the interpreter."""
        return Session(replace(self.options, device="cpu"), lambda text: self.progress(f"interpreter: {text}"))

    @property
    def device(self) -> str:
        """As it was asked for, until the session has started."""
        return self._server.device

    def start(self) -> None:
        """Raises BadInput if nothing can be judged here."""
        if self.options.sandbox:
            mechanisms.require(self.options.sandbox_read)
        self._server.start()

    @property
    def sandbox(self) -> str | None:
        """The mechanism that is in force."""
        return mechanisms.require(self.options.sandbox_read).name if self.options.sandbox else None

    def require_unchanged(self, problem: Problem) -> None:
        """Since the session first met it. The oracle keeps what it loaded then, and each worker reads it anew."""
        if problem.path not in self._sources:
            self._sources[problem.path] = neighbours.sources_of(problem)
        elif why := neighbours.changed(self._sources[problem.path]):
            raise Changed(f"{why}. Run it again.")

    def forget(self) -> None:
        """All that is known of problems, so that they may change."""
        self.oracle.close()
        self._sources.clear()
        if "on_the_cpu" in vars(self):
            self.on_the_cpu.forget()

    def server_for(self, pair: Pair) -> Server:
        """Of every process that imports the candidate."""
        server: Server
        code = skim(pair.candidate)
        if self.options.sandbox:
            shared = self._servers.sandboxed(pair.environment, self.options.sandbox_read)
            compiled = self.options.plan.baseline == COMPILE and pair.candidate == pair.problem.path
            server = confinement.room_for(pair, shared, self._seed, compiled)
        else:
            if confinement.SEEDS["cuda"].search(code):
                self._seed("cuda")  # a worker would make it too, but could not say what takes so long
            server = self._servers.stocked(pair.environment, self._stock(pair.problem))
        if neighbours.BUILDS.search(code):
            server.warm(OF_BUILDS)
        return server

    def _seed(self, name: str) -> str | None:
        """A GPU has no use for any."""
        if name not in self._seeds and self.device == "cpu":
            if name == "cuda":
                self.progress("setting up for CUDA C++, which takes a minute the first time")
            request, sown = Sow(name, mechanisms.seeds_folder(), client.clean_environment()), object()
            with suppress(Lost), closing(self._server.child(SEEDS, machine_memory())) as child:
                sown = child.ask(request, str, {"running": SEED_SECONDS})
            self._seeds[name] = sown.folder if isinstance(sown, Sown) else None
        return self._seeds.get(name)

    def _oracle_server(self, problem: Problem) -> Server:
        return self._servers.stocked({}, self._stock(problem))

    def _stock(self, problem: Problem) -> Stock | None:
        """On a GPU an import may start the driver, which no child could use. A target is named only to a worker."""
        wanted = problem.suite is not None and self.device == "cpu" and not self.options.target
        return stock_of(problem.path, problem.imports) if wanted else None

    def allowance(self, options: Options) -> worker.Allowance:
        half = self.memory // 2
        usual = min(half, int(MEMORY * 2**30)) if self.device == "cpu" else half  # a GPU's libraries take gigabytes
        memory = int(options.memory_limit * 2**30) if options.memory_limit else usual
        return worker.Allowance(options.timeout, options.compile_timeout, memory)

    def build_ahead(self, pair: Pair, gpu: census.Architecture | None) -> None:
        """Fill the cache of extensions. Whatever goes wrong here goes wrong again in the check, which reports it."""
        allowance = self.allowance(self.options)
        budgets = {"running": worker.LOADING_SECONDS, "compiling": allowance.compile_seconds}
        with suppress(Lost, BadInput), closing(self.server_for(pair).child(AHEAD, allowance.memory_bytes)) as child:
            child.ask(BuildAhead(pair.problem, pair.candidate, gpu), str, budgets)

    # The device

    def platform(self, problem: Problem) -> Platform:
        self._server.start()
        try:
            hardware = self.oracle.ask(Identify(problem))
        except oracle.Unable as unable:
            raise BadInput(f"kernvet cannot open the device: {unable}.", remedy=Remedy.DOCTOR) from None
        return Platform(device=hardware.device, arch=hardware.arch or self.options.target)

    def caveats(self, opened: Opened) -> list[str]:
        """Notes for every result on this device."""
        return [] if opened.tested else [f"kernvet's support for {self.device} has not been tested on a real device"]

    def count(self) -> census.Census:
        self.start()
        if isinstance(counted := self._ask_census(census.Count()), str):
            raise BadInput(f"kernvet cannot count the devices: {counted}.")
        return counted

    def architecture(self) -> census.Architecture | None:
        told = self._ask_census(census.ReadArchitecture()) if self.device.startswith("cuda") else None
        return None if isinstance(told, str) else told

    def device_fault(self) -> str:
        """What is wrong with the device, as a new process finds it."""
        return self._ask_census(census.TryDevice()) or ""

    def _ask_census(self, request: Request[Reply]) -> Reply | str:
        try:
            with closing(self._server.child(CENSUS, machine_memory())) as child:
                return child.ask(request, str, {"running": CENSUS_SECONDS})
        except Lost as lost:
            return f"the process that tried it {lost}"
        except BadInput as error:
            return str(error)
