"""What gets one verdict, and the command that asks for it again."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernvet.core.case import Case
from kernvet.core.options import Options, as_flag
from kernvet.problems.pair import Pair, Problem, spell_setting

VALUED = ("precision", "atol", "rtol", "timeout", "compile_timeout", "memory_limit", "target")
SWITCHES = ("backward", "graph", "deterministic", "require_kernel")


@dataclass(frozen=True)
class Task:
    pair: Pair
    options: Options
    secret_draw: int | None = None  # takes the place of the last of the problem's own draws

    @property
    def problem(self) -> Problem:
        return self.pair.problem

    @property
    def is_a_file(self) -> bool:
        """A candidate file may cheat. A suite or a call is the user's own code."""
        return not self.problem.call and self.problem.suite is None

    def using(self, **options: Any) -> "Task":
        return replace(self, options=replace(self.options, **options))

    def on(self, problem: Problem) -> "Task":
        return replace(self, pair=replace(self.pair, problem=problem))

    def at(self, sizes: Mapping[str, int]) -> "Task":
        return self.on(self.problem.at(sizes))

    def command(self, name: str, cases: Sequence[Case] = (), *more: str) -> str:
        """To paste into a shell. A call has none, and gets words instead."""
        problem, options = self.problem, self.options
        if problem.call:
            return f"make the same call again, with seed={problem.seed}"
        words = ["kernvet", name, *self._subject(), *(word for case in cases for word in ("--case", case.id))]
        mode = ["--mode", problem.mode] if problem.suite is None or problem.mode != "eval" else []
        words += ["--seed", str(problem.seed), *mode, "--device", options.device]
        words += [word for constant, value in problem.overrides.items() for word in ("--set", f"{constant}={value}")]
        flags = self.pair.environment.items() if problem.suite is None else ()  # a suite's are in its config
        words += [word for flag in flags for word in ("--env", spell_setting(*flag))]
        for option in VALUED:
            if (value := getattr(options, option)) != getattr(Options, option):
                words += [as_flag(option), str(value)]
        words += [as_flag(option) for option in SWITCHES if getattr(options, option)]
        words += ["--math-sdpa"] * problem.math_sdpa + ["--as-bench"] * (problem.as_bench and name == "replay")
        words += options.sandbox_flags + ([] if options.watches_memory else ["--skip", "memory"])
        folders = shlex.quote(os.pathsep.join(problem.imports))
        environment = f'PYTHONPATH={folders}{os.pathsep}"$PYTHONPATH" ' if problem.imports else ""
        return environment + shlex.join([*words, *more])

    def _subject(self) -> list[str]:
        problem = self.problem
        words = [f"./{path}" if path.startswith("-") else path for path in (problem.path, self.pair.candidate)]
        if problem.suite is not None:
            words = [words[0], "--suite", problem.suite, "--config", json.dumps(problem.config)]
        if problem.workload is not None:
            words += ["--workloads", file] if (file := problem.workload["file"]) else []
            words += ["--workload", problem.workload["uuid"]]
        return words
