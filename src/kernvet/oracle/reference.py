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
from kernvet.oracle.inputs.provenance import Origin, Tracer, inferred, promised
from kernvet.problems import model as state
from kernvet.problems.model import Built, ready
from kernvet.problems.pair import Problem
from kernvet.problems.source import Opener
from kernvet.problems.stepper import Stepper, arguments_of
from kernvet.problems.steps import Graph, Step, label, numbered
from kernvet.problems.wrappers import Promise, promises_of
from kernvet.tensors.state import seed_all
from kernvet.tensors.transport import duplicate, same_bytes
from kernvet.tensors.trees import Arguments, Outputs, leaves

# Fused kernels rightly skip this count, which nothing reads unless momentum is None; the outputs show that case.
BOOKKEEPING = "num_batches_tracked"
KEPT_DRAWS = 64  # those with higher numbers are a timing's, and used once
PROMISED = 2**32  # the draws that a wrapper stands for are numbered from here
MODAL = re.compile("BatchNorm|InstanceNorm|Dropout")


class Reference:
    def __init__(
        self,
        problem: Problem,
        device: str,
        opener: Opener,
        *,
        resized: bool = False,
        dtype: str | None = None,
        input_dtypes: Mapping[str, str] | None = None,
    ) -> None:
        """`dtype` is for the model's floats, in place of those that it is built with."""
        self._dtype, self._input_dtypes = dtype, input_dtypes or {}
        self.problem, self.device, self.opener = problem, device, opener
        self.resized = resized  # its sizes are a probe's choice
        self.source = opener(problem)
        self.built = Built(self.source.constructor(problem.seed), is_reference=True)
        self.stepped = isinstance(self.built.model, Stepper)  # one call is a whole sequence, from the first state
        self.contracts, self.traits = self.source.contracts(), self.source.traits
        laws = self.traits.laws.items()
        self.origins: dict[str, Origin] = {name: inferred(at, law) for at, (name, law) in enumerate(laws)}
        self.promises: Mapping[str, Promise] = self.traits.promises
        self._draws: dict[int, Arguments] = {}
        if not self.traits.reweighted:
            fixed = tuple(replace(weight, constant=None, runs=()) for weight in self.built.inventory.weights)
            self.built.inventory = replace(self.built.inventory, weights=fixed)
        self._look()

    def at(self, sizes: Mapping[str, int | str]) -> "Reference":
        return Reference(self.problem.at(sizes), self.device, self.opener, resized=True)

    def draw(self, number: int) -> Arguments:
        drawn = self._draws.get(number) or self._drawn(number)
        if number < KEPT_DRAWS:
            self._draws[number] = drawn
        return drawn

    def _drawn(self, number: int) -> Arguments:
        """The first shows where each tensor comes from, unless the source has said."""
        with nullcontext() if self.origins else Tracer() as tracer:
            drawn = self.source.draw(number)
        if tracer:
            self.origins = {name: tracer.origin(t) for name, t in drawn.tensors.items()}
            self.promises = self.promises or promises_of(drawn.tensors)
        for at, (name, promise) in enumerate(self.promises.items()):
            self.origins[name] = promised(PROMISED + at, self.origins[name], promise)
        cast = {
            key: drawn.tensors[key].detach().to(getattr(torch, name)).requires_grad_(drawn.tensors[key].requires_grad)
            for key, name in self._input_dtypes.items()
        }
        return Arguments(drawn.frame, drawn.tensors | cast).on("cpu")

    def model(self, weights: Mapping[int, Tensor]) -> Any:
        """A model in its first state. `deepcopy` would share the modules that lambdas have captured."""
        return (
            ready(self.built.again(weights), self.problem.mode, self.device, self._dtype)
            if weights or self.stateful
            else self._model
        )

    def _look(self) -> None:
        """Call the reference, to learn whether it keeps state and whether it repeats itself."""
        self._model = ready(self.built.model, self.problem.mode, self.device, self._dtype)
        self.weights = [tensor.clone() for tensor in self.built.tensors]
        before, saved = state.fingerprint(self._model), duplicate(state.saved(self._model))
        self.stateful, self.states = False, list[str]()
        first = self._first_call(self._model, 0)
        empty_edge = self.traits.may_be_empty and first.tensors
        if not empty_edge and not any(tensor.numel() for tensor in first.tensors.values()):
            start = self.source.about_reference(self._model)
            raise BadInput(
                f"{start} returns {_nothing(first)}, and writes no argument, so there is nothing to compare."
            )
        self.stateful = self.stepped or state.fingerprint(self._model) != before
        after = {} if self.stepped else state.saved(self._model)  # a reset may leave any slack; steps show the rest
        changed = [name for name in saved if name in after and not same_bytes(saved[name], after[name])]
        self.states = [name for name in changed if not name.endswith(BOOKKEEPING)]
        second = self._first_call(self.model({}), 1)
        self.repeats = all(n in second.tensors and same_bytes(t, second.tensors[n]) for n, t in first.tensors.items())

    def _first_call(self, model: Any, seed: int) -> Outputs:
        inputs = self.draw(0).on(self.device)
        seed_all(seed)
        versions, given = {name: tensor._version for name, tensor in inputs.tensors.items()}, self.draw(0).tensors
        returned = Outputs.of({"output": inputs.call(model)})
        if any(tensor.numel() for tensor in returned.tensors.values()):
            return returned
        written = {n: t for n, t in inputs.tensors.items() if t._version != versions[n] or not same_bytes(given[n], t)}
        return returned | Outputs.of(written)

    @property
    def marked(self) -> bool:
        """Whether the problem says that it wants gradients."""
        return self.traits.marks and any(tensor.requires_grad for tensor in self.draw(0).tensors.values())

    @property
    def has_modes(self) -> bool:
        """Whether train mode may compute something else than eval mode."""
        modules = self._model.modules() if isinstance(self._model, torch.nn.Module) else ()
        return "training" in self.source.named or any(MODAL.search(type(module).__name__) for module in modules)

    @cached_property
    def graph(self) -> Graph:
        if not isinstance(declared := self.source.graph(), Graph | None):
            raise BadInput(f"get_graph() in {self.problem.path} returned {type(declared).__name__}. Return a kv.Graph.")
        return declared or Graph()

    def promise(self, key: str) -> Promise:
        return self.promises.get(key, Promise())

    def has_method(self, name: Any) -> bool:
        return name == "forward" or hasattr(self._model.model, str(name))

    def arguments_of(self, step: Step) -> dict[str, Any]:
        return arguments_of(self._model, step)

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
