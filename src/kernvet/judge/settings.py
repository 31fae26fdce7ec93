"""What the user chose for a run, and the commands that spell it again."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from kernvet.problems.suite import Case, Suite
from kernvet.runtime.reaping import machine_memory
from kernvet.worker.client import Limits

TIMEOUT = 60.0
COMPILE_TIMEOUT = 600.0  # a cold C++ extension takes about a minute, and a large torch.compile several
MEMORY = 8.0  # GiB: four times the largest tensor that is judged on a CPU, unless half of the machine is less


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

    @property
    def tolerances(self) -> tuple[float, float] | None:
        return None if self.atol is None and self.rtol is None else (self.atol or 0.0, self.rtol or 0.0)

    def limits(self, on_cpu: bool) -> Limits:
        half = machine_memory() // 2
        default = min(half, int(MEMORY * 2**30)) if on_cpu else half  # a GPU's host libraries alone take gigabytes
        return Limits(
            self.timeout, self.compile_timeout, int(self.memory_limit * 2**30) if self.memory_limit else default
        )

    def command(self, name: str, suite: Suite, cases: Sequence[Case] = (), repeat: int = 1) -> str:
        problem = suite.problem
        paths = [f"./{path}" if path.startswith("-") else path for path in (problem.path, suite.candidate)]
        words = ["kernvet", name, *paths, *(word for case in cases for word in ("--case", case.id))]
        words += ["--seed", str(problem.seed), "--mode", problem.mode, "--device", self.device]
        words += [word for constant, value in problem.overrides.items() for word in ("--set", f"{constant}={value}")]
        for option in ("precision", "atol", "rtol", "timeout", "compile_timeout", "memory_limit"):
            if (value := getattr(self, option)) != getattr(Settings, option):
                words += [f"--{option.replace('_', '-')}", str(value)]
        return shlex.join(words + (["--repeat", str(repeat)] if repeat > 1 else []))
