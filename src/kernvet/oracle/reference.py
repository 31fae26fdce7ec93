"""The reference of one problem, and the runs that an envelope is built from."""

import inspect
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.oracle.provenance import Origin, Tracer
from kernvet.problems import state
from kernvet.problems.construction import Built, ready
from kernvet.problems.files import load_problem
from kernvet.problems.suite import Problem
from kernvet.results import BadInput
from kernvet.runtime.parcels import duplicate, same_bytes
from kernvet.runtime.seeding import derive, reseeding, seed_all
from kernvet.runtime.trees import Arguments, Outputs, leaves

# Fused kernels rightly skip this count, which nothing reads unless momentum is None; the outputs show that case.
BOOKKEEPING = "num_batches_tracked"
MODAL = re.compile("BatchNorm|InstanceNorm|Dropout")


class Reference:
    def __init__(self, problem: Problem, device: str) -> None:
        self.problem, self.device = problem, device
        self.file = load_problem(problem)
        self.built = Built(self.file.constructor(self.file.names["Model"], problem.seed))
        self.origins: dict[str, Origin] = {}  # of the first draw's tensors
        self._draws: dict[int, Arguments] = {}
        self._look()

    def draw(self, number: int) -> Arguments:
        if number not in self._draws:
            tracer, seed = Tracer(), derive(self.problem.seed, "inputs", number)
            # The first draw at the default seed is the file's own, even where the file seeds itself.
            with reseeding(seed) if number or self.problem.seed else nullcontext(), tracer:
                args, kwargs = self.file.arguments("get_inputs", seed)
            drawn = Arguments.of(args, kwargs)
            self.origins = self.origins or {name: tracer.origin(t) for name, t in drawn.tensors.items()}
            self._draws[number] = Arguments(drawn.frame, duplicate(drawn.tensors, "cpu"))
        return self._draws[number]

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
        first = Runner(self, [self.draw(0)], {}).outputs(nullcontext())
        if not any(tensor.numel() for tensor in first.tensors.values()):
            raise BadInput(f"{self._forward_line()} returns {_nothing(first)}, so there is nothing to compare.")
        self.stateful = state.fingerprint(self._model) != before
        after = state.saved(self._model)
        changed = [name for name in saved if name in after and not same_bytes(saved[name], after[name])]
        self.states = [name for name in changed if not name.endswith(BOOKKEEPING)]
        second = Runner(self, [self.draw(0)], {}, seed=1).outputs(nullcontext())
        self.repeats = all(n in second.tensors and same_bytes(t, second.tensors[n]) for n, t in first.tensors.items())

    @property
    def has_modes(self) -> bool:
        """Whether train mode may compute something else than eval mode."""
        modules = self._model.modules() if isinstance(self._model, torch.nn.Module) else ()
        return "training" in self.file.named or any(MODAL.search(type(module).__name__) for module in modules)

    def _forward_line(self) -> str:
        code = getattr(getattr(self._model, "forward", None), "__code__", None)
        return f"{self.problem.path}:{code.co_firstlineno}: Model.forward" if code else f"{self.problem.path}: Model"

    @cached_property
    def input_names(self) -> dict[str, str]:
        """What the reference calls each tensor of a draw."""
        args, kwargs = self.draw(0).build()
        try:
            named = dict(inspect.signature(self._model.forward).bind(*args, **kwargs).arguments)
        except (AttributeError, TypeError, ValueError):
            named = {f"input {at}": value for at, value in enumerate(args)} | kwargs
        paths = {id(leaf): path for name, value in named.items() for path, leaf in leaves(value, name)}
        return {name: paths.get(id(tensor), f"input {name}") for name, tensor in self.draw(0).tensors.items()}


def _nothing(outputs: Outputs) -> str:
    return next(iter(outputs.kinds.values())) if len(outputs.kinds) == 1 else "no values"


class Runner:
    """One case's calls, on a model in its first state."""

    def __init__(
        self, reference: Reference, calls: list[Arguments], weights: Mapping[int, Tensor], seed: int = 0
    ) -> None:
        self.reference, self.calls, self.weights, self.seed = reference, calls, weights, seed
        self.kinds: dict[str, str] = {}
        self._kept = None if reference.stateful else reference.model(weights)

    def root(self, step: int) -> str:
        return "output" if len(self.calls) == 1 else f"call {step + 1}'s output"

    def states(self, step: int) -> dict[str, str]:
        """The saved tensors to judge after a call, each with its name as an output."""
        return {name: f"state {name}" for name in self.reference.states} if step == len(self.calls) - 1 else {}

    def outputs(self, context: AbstractContextManager[object]) -> Outputs:
        model = self.reference.model(self.weights) if self._kept is None else self._kept
        tensors, kinds = {}, {}
        for step, call in enumerate(self.calls):
            args, kwargs = Arguments(call.frame, duplicate(call.tensors, self.reference.device)).build()
            seed_all(derive(self.reference.problem.seed, "call", step, self.seed))
            with torch.no_grad(), context:
                returned = {self.root(step): model(*args, **kwargs)}
                held = state.saved(model) if self.states(step) else {}
                made = Outputs.of(returned | {new: held[name] for name, new in self.states(step).items()})
            tensors |= made.tensors
            kinds |= made.kinds
        self.kinds = self.kinds or kinds
        return Outputs(tensors, kinds)

    def __call__(self, context: AbstractContextManager[object]) -> dict[str, Tensor]:
        return self.outputs(context).tensors
