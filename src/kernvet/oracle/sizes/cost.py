"""What it costs to judge a problem at given sizes, found without allocating a problem that is too large."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.shadow import unfused
from kernvet.oracle.sizes.counting import Capped, Counter, Dry, TooLarge
from kernvet.oracle.sizes.measure import Shapes, init_of, shapes_of
from kernvet.problems.construction import ready
from kernvet.problems.files import load_problem
from kernvet.problems.pair import Problem
from kernvet.runtime import blame
from kernvet.runtime.trees import leaves

CHEAP_SHARE = 1 / 8  # of the cap: sizes that cost less are also run for real, since meta kernels check less


@dataclass(frozen=True)
class Cost:
    work: float
    shapes: Shapes  # of the input tensors
    init: str  # the init arguments
    stopped_at: str | None = None  # where a dry run failed; its work is then only a lower bound
    real: bool = False  # else it was run on the meta device
    emptied: bool = False  # an output has no elements
    fewest_normed: float = math.inf  # values from which a batch norm takes its statistics


class Scales:
    """Weighs one problem at various sizes. What a real run raises is passed on."""

    def __init__(self, problem: Problem, cap: float, device: str) -> None:
        self.problem, self.cap, self.device = problem, cap, device
        self._layouts: dict[Any, Any] = {}
        self._refused: dict[frozenset[tuple[str, int]], bool] = {}
        self.full = self._real(problem) or self._at_least(_run(problem, Dry(self._layouts)))

    def weigh(self, sizes: Mapping[str, int]) -> Cost:
        problem = self.problem.at(sizes)
        if self.full.work <= self.cap * CHEAP_SHARE:
            return self._real(problem) or self.full
        dry = _run(problem, Dry(self._layouts))
        # A reference that reads its inputs' values stops on the meta device, always at the same line.
        unknown = dry.stopped_at is not None and (dry.stopped_at == self.full.stopped_at or self.full.work <= self.cap)
        cheap = dry.stopped_at is None and dry.work <= self.cap * CHEAP_SHARE
        return (self._real(problem) if unknown or cheap else None) or self._at_least(dry)

    def outline(self, sizes: Mapping[str, int]) -> Cost:
        """Its shapes and init arguments alone, for which no model is built."""
        problem = self.problem.at(sizes)
        found = _run(problem, Dry(self._layouts), build=False) if self.full.work > self.cap * CHEAP_SHARE else None
        return found if found and found.stopped_at is None else self.weigh(sizes)

    def refuses(self, sizes: Mapping[str, int], cap: float) -> bool:
        """Whether a real run raises before it has reached the cap."""
        if (key := frozenset(sizes.items())) not in self._refused:
            self._refused[key] = True
            with suppress(Exception):
                self._real(self.problem.at(sizes), cap)
                self._refused[key] = False
        return self._refused[key]

    def _real(self, problem: Problem, cap: float | None = None) -> Cost | None:
        try:
            return _run(problem, Capped(cap or self.cap), self.device)
        except TooLarge:
            return None

    def _at_least(self, dry: Cost) -> Cost:
        return dry if dry.stopped_at is None else replace(dry, work=self.cap + dry.work)


def _run(problem: Problem, counter: Counter, device: str = "cpu", *, build: bool = True) -> Cost:
    shapes: Shapes = ()
    init = ""
    try:
        with counter:
            file = load_problem(problem)
            args, kwargs = file.arguments("get_inputs", 0)
            shapes = shapes_of((args, kwargs))
            init = init_of(file)
            if not build:
                return Cost(counter.work, shapes, init)
            model = file.constructor(file.names["Model"], 0)()
            if isinstance(model, torch.nn.Module):
                model.train(problem.mode == "train")
            if device != "cpu":  # a file may make its inputs on the device and its model on the host, or the reverse
                drawn, model = file.inputs(), ready(model, problem.mode, device)
                args, kwargs = drawn.on(device).build()
            counter.calling = True
            with torch.no_grad(), unfused():
                returned = model(*args, **kwargs)
    except Exception as error:
        if not isinstance(counter, Dry):
            raise
        return Cost(counter.work, shapes, init, f"{type(error).__name__} at {blame.line(error)}")
    emptied = any(isinstance(leaf, Tensor) and not leaf.numel() for _, leaf in leaves(returned, ""))
    return Cost(counter.work, shapes, init, None, not isinstance(counter, Dry), emptied, counter.fewest_normed)
