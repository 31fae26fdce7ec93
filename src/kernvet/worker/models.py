"""The model that a worker runs: the candidate's, or the reference as a timing's baseline."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernvet.backends.devices import Device
from kernvet.problems.calls.call import CallFile
from kernvet.problems.files import File, ProblemFile, load_candidate, load_problem
from kernvet.problems.model import Built, digest, ready
from kernvet.problems.pair import Problem
from kernvet.problems.suites.source import DrawnFile
from kernvet.tensors.trees import leaves
from kernvet.worker.imports import could_launch

CASTS = {"fp16": torch.float16, "bf16": torch.bfloat16}


# The reference as the other side of a timing, in a worker like the candidate's.


def build(problem: Problem, device: Device, compiled: bool, precision: str | None) -> Any:
    """Watched as a candidate's construction is: processes with other histories differ in speed by up to 1%."""
    file = load_problem(problem)
    model = ready(Built(file.constructor(file.names["Model"], problem.seed)).model, problem.mode, device.name)
    if precision and device.kind == "cuda":  # whoever may use 16 bits may use TF32
        torch.set_float32_matmul_precision("high")  # the older flags, which the compiler still reads
        torch.backends.cudnn.allow_tf32 = True
    return torch.compile(model) if compiled else model


def arithmetic(device: Device, precision: str | None) -> Callable[[], AbstractContextManager[Any]]:
    """Without a cache, since it would keep the cast of an input whose values change."""
    if precision not in CASTS:
        return nullcontext
    return lambda: torch.autocast(device.kind, CASTS[precision], cache_enabled=False)


class Builder:
    """auto_bench gives a candidate its own init arguments, and KernelBench the problem's. Both are offered."""

    def __init__(self, problem: Problem, loaded: ProblemFile, path: str) -> None:
        self.seed = problem.seed
        self.candidate = (
            loaded.candidate if isinstance(loaded, CallFile | DrawnFile) else load_candidate(path, problem, loaded)
        )
        self.names = [*vars(self.candidate.module).values(), *(vars(loaded.module).values() if problem.suite else ())]
        self.sources: list[File] = [loaded]
        if "get_init_inputs" in self.candidate.own:
            own = self._spelled(self.candidate)
            as_given = load_problem(replace(problem, overrides={})) if problem.overrides else None
            loaded.activate()
            if own not in [self._spelled(file) for file in (loaded, as_given) if file]:
                self.sources.insert(0, self.candidate)

    @property
    def has_kernels(self) -> bool:
        """Whether the file holds or imports anything that could launch one, at some size."""
        return could_launch(self.names)

    def _spelled(self, file: File) -> list[tuple[str, str]]:
        found = leaves(file.arguments("get_init_inputs", self.seed), "")
        return [(path, digest(leaf) if isinstance(leaf, Tensor) else repr(leaf)) for path, leaf in found]

    def build(self, source: int) -> Built:
        return Built(self.sources[source].constructor(self.candidate.names["ModelNew"], self.seed))
