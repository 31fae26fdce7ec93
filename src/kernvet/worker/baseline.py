"""The reference as the other side of a timing, in a worker like the candidate's."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from kernvet.problems.construction import Built, ready
from kernvet.problems.files import load_problem
from kernvet.problems.pair import Problem
from kernvet.runtime.devices import Device

CASTS = {"fp16": torch.float16, "bf16": torch.bfloat16}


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
