"""What the user chose for a run, and the commands that spell it again."""

import json
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernvet.core.case import Case
from kernvet.core.result import BY_PROBE, BY_SKIP, BadInput
from kernvet.probes.rig import Demands
from kernvet.problems.pair import Pair, spell_setting
from kernvet.process.tree import machine_memory
from kernvet.timing.plan import COMPILE, EAGER, Plan
from kernvet.worker.client import Limits

TIMEOUT = 60.0
COMPILE_TIMEOUT = 600.0  # a cold C++ extension takes about a minute, and a large torch.compile several
MEMORY = 8.0  # GiB: four times the largest tensor that is judged on a CPU, unless half of the machine is less
DEMANDED_BY = {
    "gradients": "backward",
    "graph": "graph",
    "nonfinite": "nonfinite",
    "compile": "target",
    "repeat": "deterministic",
    "work": "require_kernel",
}


def as_flag(option: str) -> str:
    return "--probe" if option == "probes" else f"--{option.replace('_', '-')}"


def as_keyword(option: str) -> str:
    return f"{option}="


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    precision: str | None = None
    atol: float | None = None
    rtol: float | None = None
    timeout: float = TIMEOUT
    compile_timeout: float = COMPILE_TIMEOUT
    memory_limit: float | None = None  # GiB
    timing: bool = True
    plan: Plan = field(default_factory=Plan)  # of the timing
    require_kernel: bool = False
    probes: tuple[str, ...] = ()  # if any are named, only these run, after `given`
    skip: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    backward: bool = False
    graph: bool = False
    deterministic: bool = False
    nonfinite: bool = False
    target: str | None = None
    repeat: int | None = None
    first_failure: bool = False
    save: str | None = None
    sandbox: bool = False
    sandbox_read: tuple[str, ...] = ()  # further files and folders that it shows

    def __post_init__(self) -> None:
        if self.sandbox_read and not self.sandbox:
            raise BadInput("--sandbox-read needs --sandbox.")

    def vetted(self, spell: Callable[[str], str]) -> "Settings":
        """Raises BadInput if what a user chose does not go together. `spell` names an option as that door does."""
        for probe in self.skip:
            if asking := self._demanding(probe) or (probe in self.probes and "probes"):
                raise BadInput(f"{spell('skip')} turns off {probe}, which {spell(asking)} asks for.")
        if not (self.plan.against_reference or os.path.isfile(self.plan.baseline)):
            choices = f"{EAGER}, {COMPILE} or a candidate"
            raise BadInput(f"{spell('baseline')} takes {choices}. {self.plan.baseline}: no such file.")
        return self

    def _demanding(self, probe: str) -> str | None:
        return DEMANDED_BY[probe] if probe in DEMANDED_BY and getattr(self, DEMANDED_BY[probe]) else None

    def unchosen(self, probe: str) -> str | None:
        """The flag that turns a probe off, if one does."""
        if probe in self.skip:
            return BY_SKIP
        chosen = not self.probes or probe in ("given", *self.probes) or self._demanding(probe)
        return None if chosen else BY_PROBE

    def _holds_to(self, probe: str) -> bool:
        return probe not in self.allow and probe not in self.skip

    @property
    def demands(self) -> Demands:
        return Demands(
            backward=self.backward,
            graph=self.graph or "graph" in self.probes,
            deterministic=self.deterministic,
            nonfinite=self.nonfinite or "nonfinite" in self.probes,
            kernel=self.require_kernel,
            target=self.target,
            memory=self._holds_to("memory") and not self.unchosen("memory"),
            other_sizes=self._holds_to("sizes"),
            other_layouts=self._holds_to("layout"),
        )

    @property
    def tolerances(self) -> tuple[float, float] | None:
        return None if self.atol is None and self.rtol is None else (self.atol or 0.0, self.rtol or 0.0)

    @property
    def sandbox_flags(self) -> list[str]:
        return ["--sandbox", *(f"--sandbox-read={path}" for path in self.sandbox_read)] if self.sandbox else []

    def limits(self, on_cpu: bool) -> Limits:
        half = machine_memory() // 2
        default = min(half, int(MEMORY * 2**30)) if on_cpu else half  # a GPU's host libraries alone take gigabytes
        return Limits(
            self.timeout, self.compile_timeout, int(self.memory_limit * 2**30) if self.memory_limit else default
        )

    def command(self, name: str, pair: Pair, cases: Sequence[Case] = (), repeat: int = 1) -> str:
        problem = pair.problem
        paths = [f"./{path}" if path.startswith("-") else path for path in (problem.path, pair.candidate)]
        if problem.suite is not None:
            paths = [paths[0], "--suite", problem.suite, "--config", json.dumps(problem.config)]
        if problem.workload is not None:
            paths += ["--workloads", problem.workload["file"], "--workload", problem.workload["uuid"]]
        words = ["kernvet", name, *paths, *(word for case in cases for word in ("--case", case.id))]
        mode = ["--mode", problem.mode] if problem.suite is None or problem.mode != "eval" else []
        words += ["--seed", str(problem.seed), *mode, "--device", self.device]
        words += [word for constant, value in problem.overrides.items() for word in ("--set", f"{constant}={value}")]
        flags = pair.environment.items() if problem.suite is None else ()  # a suite's are in its config
        words += [word for flag in flags for word in ("--env", spell_setting(*flag))]
        for option in ("precision", "atol", "rtol", "timeout", "compile_timeout", "memory_limit", "target"):
            if (value := getattr(self, option)) != getattr(Settings, option):
                words += [as_flag(option), str(value)]
        flagged = (flag for flag in ("backward", "graph", "deterministic", "require_kernel") if getattr(self, flag))
        words += map(as_flag, flagged)
        words += ["--math-sdpa"] * problem.math_sdpa + ["--as-bench"] * (problem.as_bench and name == "replay")
        words += self.sandbox_flags
        words += [] if self.demands.memory else ["--skip", "memory"]
        folders = shlex.quote(os.pathsep.join(problem.imports))
        environment = f'PYTHONPATH={folders}{os.pathsep}"$PYTHONPATH" ' if problem.imports else ""
        return environment + shlex.join(words + (["--repeat", str(repeat)] if repeat > 1 else []))
