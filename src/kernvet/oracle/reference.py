"""The reference of one problem: its draws, its model, and whether that keeps state."""

import inspect
import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.core.result import BadInput
from kernvet.oracle.inputs.provenance import Origin, Tracer, inferred
from kernvet.problems import model as state
from kernvet.problems.calls.call import CallFile
from kernvet.problems.files import load_problem
from kernvet.problems.model import Built, ready
from kernvet.problems.pair import Problem
from kernvet.problems.stepper import Stepper, arguments_of
from kernvet.problems.steps import Graph, Step, label, numbered
from kernvet.problems.suites.source import DrawnFile
from kernvet.tensors.seeds import derive, reseeding, seed_all
from kernvet.tensors.transport import duplicate, same_bytes
from kernvet.tensors.trees import Arguments, Outputs, leaves

# Fused kernels rightly skip this count, which nothing reads unless momentum is None; the outputs show that case.
BOOKKEEPING = "num_batches_tracked"
KEPT_DRAWS = 64  # those with higher numbers are a timing's, and used once
MODAL = re.compile("BatchNorm|InstanceNorm|Dropout")


class Reference:
    def __init__(self, problem: Problem, device: str, *, resized: bool = False) -> None:
        self.problem, self.device = problem, device
        self.resized = resized  # its sizes are a probe's choice
        self.file = load_problem(problem)
        self.built = Built(self.file.constructor(self.file.names["Model"], problem.seed))
        self.stepped = isinstance(self.built.model, Stepper)  # one call is a whole sequence, from the first state
        self.contracts = self.file.contracts()
        self.origins: dict[str, Origin] = {}  # of the first draw's tensors
        self._draws: dict[int, Arguments] = {}
        self.redraws = True  # else every draw is the same
        self.shares_weights = True  # else each side keeps its own
        if isinstance(self.file, CallFile):
            self._take_as_given(self.file)
        if isinstance(self.file, CallFile | DrawnFile) and not self.file.reweighted:
            fixed = tuple(replace(weight, constant=None) for weight in self.built.inventory.weights)
            self.built.inventory = replace(self.built.inventory, weights=fixed)
        self._look()

    def _take_as_given(self, file: CallFile) -> None:
        laws = file.call.variation.laws
        self.origins = {name: inferred(at, laws.get(name)) for at, name in enumerate(file.call.given.tensors)}
        self.redraws, self.shares_weights = bool(laws), False

    def draw(self, number: int) -> Arguments:
        drawn = self._draws.get(number) or self._drawn(number)
        if number < KEPT_DRAWS:
            self._draws[number] = drawn
        return drawn

    def _drawn(self, number: int) -> Arguments:
        if isinstance(self.file, CallFile):
            return self.file.draw(number)
        tracer, seed = None if self.origins else Tracer(), derive(self.problem.seed, "inputs", number)
        # The first draw at the default seed is the file's own, even where the file seeds itself.
        with reseeding(seed) if number or self.problem.seed else nullcontext(), tracer or nullcontext():
            args, kwargs = self.file.arguments("get_inputs", seed)
        drawn = Arguments.of(args, kwargs)
        if tracer:
            self.origins = {name: tracer.origin(t) for name, t in drawn.tensors.items()}
        return drawn.on("cpu")

    def model(self, weights: Mapping[int, Tensor]) -> Any:
        """A model in its first state. `deepcopy` would share the modules that lambdas have captured."""
        return (
            ready(self.built.again(weights), self.problem.mode, self.device)
            if weights or self.stateful
            else self._model
        )

    def _look(self) -> None:
        """Call the reference, to learn whether it keeps state and whether it repeats itself."""
        self._model = ready(self.built.model, self.problem.mode, self.device)
        self.weights = [tensor.clone() for tensor in self.built.tensors]
        before, saved = state.fingerprint(self._model), duplicate(state.saved(self._model))
        self.stateful, self.states = False, list[str]()
        first = self._first_call(self._model, 0)
        empty_edge = self.problem.suite and first.tensors  # a space may rightly reach a size of 0
        if not empty_edge and not any(tensor.numel() for tensor in first.tensors.values()):
            raise BadInput(f"{self._forward_line()} returns {_nothing(first)}, so there is nothing to compare.")
        self.stateful = self.stepped or state.fingerprint(self._model) != before
        after = {} if self.stepped else state.saved(self._model)  # a reset may leave any slack; steps show the rest
        changed = [name for name in saved if name in after and not same_bytes(saved[name], after[name])]
        self.states = [name for name in changed if not name.endswith(BOOKKEEPING)]
        second = self._first_call(self.model({}), 1)
        self.repeats = all(n in second.tensors and same_bytes(t, second.tensors[n]) for n, t in first.tensors.items())

    def _first_call(self, model: Any, seed: int) -> Outputs:
        inputs = self.draw(0).on(self.device)
        seed_all(seed)
        return Outputs.of({"output": inputs.call(model)})

    @property
    def has_modes(self) -> bool:
        """Whether train mode may compute something else than eval mode."""
        modules = self._model.modules() if isinstance(self._model, torch.nn.Module) else ()
        return "training" in self.file.named or any(MODAL.search(type(module).__name__) for module in modules)

    @cached_property
    def graph(self) -> Graph:
        if not isinstance(declared := self.file.graph(), Graph | None):
            raise BadInput(f"get_graph() in {self.problem.path} returned {type(declared).__name__}. Return a kv.Graph.")
        return declared or Graph()

    def has_method(self, name: Any) -> bool:
        return name == "forward" or hasattr(self._model.model, str(name))

    def arguments_of(self, step: Step) -> dict[str, Any]:
        return arguments_of(self._model, step)

    def _forward_line(self) -> str:
        if self.problem.suite is not None:
            return f"{self.problem.path}: the reference"
        code = getattr(getattr(self._model, "forward", None), "__code__", None)
        return f"{self.problem.path}:{code.co_firstlineno}: Model.forward" if code else f"{self.problem.path}: Model"

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The first draw, by the reference's names, with the defaults that it leaves to the reference."""
        args, kwargs = self.draw(0).build()
        if self.stepped:
            named = ((label(number, step.method), self.arguments_of(step)) for number, step in numbered(*args)[::-1])
            return {f"{name} of {step}": value for step, found in named for name, value in found.items()}
        try:
            bound = inspect.signature(self._model.forward).bind(*args, **kwargs)
        except (AttributeError, TypeError, ValueError):
            return {f"input {at}": value for at, value in enumerate(args)} | kwargs
        bound.apply_defaults()
        return dict(bound.arguments)

    @cached_property
    def input_names(self) -> dict[str, str]:
        """What the reference calls each tensor of a draw."""
        paths = {id(leaf): path for name, value in self.arguments.items() for path, leaf in leaves(value, name)}
        return {name: paths.get(id(tensor), f"input {name}") for name, tensor in self.draw(0).tensors.items()}


def _nothing(outputs: Outputs) -> str:
    return next(iter(outputs.kinds.values())) if len(outputs.kinds) == 1 else "no values"
