"""Finds the line at which a reference's values stop depending on the draw."""

import linecache
import os
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import Watcher, unfused
from kernvet.numerics.sources import line_in
from kernvet.oracle.audit.harness import Harness, Rule, compared
from kernvet.runtime.parcels import is_plain
from kernvet.runtime.seeding import seed_all

SAMPLED = 4096  # elements of each tensor
CODE_WIDTH = 72
FILLING = {"empty_like", "new_empty", "copy", "fill", "zero"}  # as random ops do, they meet memory that is not set

Step = tuple[int | None, list[Tensor], list[Tensor]]  # an op's line, what it read, and its first result


class _Sampler(Watcher):
    def __init__(self, filename: str) -> None:
        super().__init__()
        self.filename, self.steps = filename, list[Step]()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        if known.is_view or known.is_random or known.name in FILLING:
            return func(*args, **(kwargs or {}))
        named = bind(func, args, kwargs)
        reads = [_sample(tensor) for tensor in tensors_in(list(named.values())) if is_plain(tensor)]
        returned = func(*args, **(kwargs or {}))
        results = [_sample(tensor) for tensor in results_of(func, named, returned) if is_plain(tensor)]
        self.steps.append((line_in(self.filename), reads, results[:1]))
        return returned


def _sample(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // SAMPLED | 1].clone()


def where_lost(harness: Harness) -> str:
    """The last op whose operands differ between two draws, and whose result does not. Empty if there is none."""
    runner, runs = harness.runner, []
    path = os.path.abspath(runner.reference.problem.path)
    for _, model, inputs in runner.steps(runner.calls[:2]):
        args, kwargs = inputs.build()
        seed_all(0)  # the same dropout mask, so that only the draw differs
        with torch.no_grad(), unfused(), _Sampler(path) as sampler:
            model(*args, **kwargs)
        runs.append(sampler.steps)
    for (line, reads, results), (again, reads_again, results_again) in reversed(list(zip(*runs, strict=False))):
        if line and line == again and _vary(reads, reads_again, harness.rule):
            lost = results and not _vary(results, results_again, harness.rule)
            code = linecache.getline(path, line).partition(" #")[0].strip()[:CODE_WIDTH]
            return f"line {line}, `{code}`" if lost else ""
    return ""


def _vary(first: list[Tensor], second: list[Tensor], rule: Rule) -> bool:
    return any(compared(a, b, rule).share > 1 for a, b in zip(first, second, strict=False))
