"""One real run of a problem at some sizes, for its shapes and its counted work."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.shadow import unfused
from kernvet.oracle.sizes.counting import Capped, TooLarge
from kernvet.problems.construction import ready
from kernvet.problems.files import ProblemFile, load_problem
from kernvet.problems.pair import Problem
from kernvet.problems.state import holdings
from kernvet.runtime.parcels import duplicate
from kernvet.runtime.trees import Arguments, leaves

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Measure:
    work: float
    inputs: Shapes = ()
    weights: Shapes = ()
    outputs: Shapes = ()
    init: str = ""


def shapes_of(values: Any) -> Shapes:
    return tuple(tuple(leaf.shape) for _, leaf in leaves(values, "") if isinstance(leaf, Tensor))


def init_of(file: ProblemFile) -> str:
    """The init arguments, with a shape for each tensor."""
    given = leaves(file.arguments("get_init_inputs", 0), "")
    return repr([tuple(leaf.shape) if isinstance(leaf, Tensor) else leaf for _, leaf in given])


def measure(problem: Problem, sizes: Mapping[str, int], cap: float, device: str) -> Measure | None:
    """None if the reference raises. Past the cap the run is stopped, and its work is infinite."""
    counter = Capped(cap)
    try:
        with counter:
            file = load_problem(problem.at(sizes))
            drawn = file.inputs()
            init = init_of(file)
            model = ready(file.constructor(file.names["Model"], 0)(), problem.mode, device)
            tensors = drawn.tensors if device == "cpu" else duplicate(drawn.tensors, device)
            args, kwargs = Arguments(drawn.frame, tensors).build()
            counter.calling = True
            with torch.no_grad(), unfused():
                returned = model(*args, **kwargs)
    except TooLarge:
        return Measure(float("inf"))
    except (Exception, SystemExit):
        return None
    weights = [value for _, _, value in holdings(model)]
    return Measure(counter.work, shapes_of(tensors), shapes_of(weights), shapes_of(returned), init)
