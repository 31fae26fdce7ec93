"""Counts what it costs to judge a problem at given sizes, without allocating a problem that is too large."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.families import Family
from kernvet.numerics.ops import bind, signature, tensors_in
from kernvet.numerics.shadow import Watcher, unfused
from kernvet.problems.files import load_problem
from kernvet.problems.suite import Problem
from kernvet.runtime import blame
from kernvet.runtime.trees import leaves

# Work is counted in elements: each one that an op reads or writes takes a shadow run about ten nanoseconds.
PRODUCTS_AN_ELEMENT = 64  # multiply-adds of a matrix product that take as long
OP_WORK = 4096  # the Python around each op


class TooLarge(BaseException):
    """A real run was stopped at its cap."""


@dataclass(frozen=True)
class Cost:
    work: float
    shapes: tuple[tuple[int, ...], ...]  # of the input tensors
    init: str  # the init arguments
    stopped_at: str | None = None  # where a run on the meta device failed; its work is then only a lower bound


class _Counter(Watcher):
    """With a cap, stops before the work passes it. Without, puts every tensor on the meta device."""

    def __init__(self, cap: float | None) -> None:
        super().__init__()
        self.cap, self.work, self.counting = cap, 0.0, False

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known, kwargs = signature(func), dict(kwargs or {})
        if self.cap is None and "device" in known.positional:
            kwargs |= {"device": torch.device("meta"), **({"generator": None} if "generator" in kwargs else {})}
        if known.is_view:
            made = func(*args, **kwargs)
            return made.to("meta") if self.cap is None and known.name == "lift_fresh" and made.dim() else made
        named = bind(func, args, kwargs)
        reads = list(tensors_in(list(named.values())))
        if self.cap is not None and self.work + _expected_size(func, named, reads) > self.cap:
            raise TooLarge
        returned = func(*args, **kwargs)
        results = list(tensors_in(returned))
        if self.counting:
            self.work += OP_WORK + sum(t.numel() for t in reads + results) + _products(func, named, results)
        elif not known.written:
            self.work += sum(t.numel() for t in results) / 2  # weights and inputs are made once, not in every run
        return returned


def _expected_size(func: Any, args: dict[str, Any], reads: list[Tensor]) -> float:
    if isinstance(size := args.get("size"), list | tuple) and signature(func).name != "_unsafe_view":
        return math.prod(size)
    if torch.Tag.pointwise in func.tags and reads:
        lengths = (
            max(t.shape[-axis] for t in reads if t.dim() >= axis) for axis in range(1, 1 + max(t.dim() for t in reads))
        )
        return math.prod(lengths)
    if signature(func).name in ("mm", "bmm"):
        return math.prod(reads[0].shape[:-1]) * reads[1].shape[-1]
    return args["n"] if isinstance(args.get("n"), int) else 0


def _products(func: Any, args: dict[str, Any], results: list[Tensor]) -> float:
    known = signature(func)
    if known.family is Family.CONV:
        positions = (args["input"] if args["transposed"] else results[0]).numel()
        return positions * args["weight"][0].numel() / PRODUCTS_AN_ELEMENT
    if known.family in (Family.MATMUL, Family.LINALG) and "fft" not in known.name:
        first = list(tensors_in(list(args.values())))["add" in known.name]
        return results[0].numel() * (first.shape[-1] if first.dim() else 1) / PRODUCTS_AN_ELEMENT
    return 0


def measure(problem: Problem, cap: float) -> Cost:
    """Runs the problem for real if it costs less than `cap`, and raises what it raises. Else runs it on the meta device."""
    try:
        return _run(problem, _Counter(cap))
    except TooLarge:
        cost = _run(problem, _Counter(None))
        return cost if cost.stopped_at is None else Cost(cap + cost.work, cost.shapes, cost.init, cost.stopped_at)


def _run(problem: Problem, counter: _Counter) -> Cost:
    shapes: tuple[tuple[int, ...], ...] = ()
    init = ""
    try:
        with counter:
            file = load_problem(problem)
            args, kwargs = file.arguments("get_inputs", 0)
            shapes = tuple(tuple(leaf.shape) for _, leaf in leaves((args, kwargs), "") if isinstance(leaf, Tensor))
            given = leaves(file.arguments("get_init_inputs", 0), "")
            init = repr([tuple(leaf.shape) if isinstance(leaf, Tensor) else leaf for _, leaf in given])
            model = file.constructor(file.names["Model"], 0)()
            if isinstance(model, torch.nn.Module):
                model.train(problem.mode == "train")
            counter.counting = True
            with torch.no_grad(), unfused():
                model(*args, **kwargs)
    except Exception as error:
        if counter.cap is not None:
            raise
        return Cost(counter.work, shapes, init, f"{type(error).__name__} at {blame.line(error)}")
    return Cost(counter.work, shapes, init)
