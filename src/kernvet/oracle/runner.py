"""One case's calls on the reference, which an envelope repeats under its shadow modes."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.core.protocol import Invocation
from kernvet.core.result import Code, Mismatch
from kernvet.core.words import MOST_NAMED, listed
from kernvet.oracle.reference import Reference
from kernvet.problems import model as state
from kernvet.problems.wrappers import Writing
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.transport import moved, same_bytes
from kernvet.tensors.trees import Arguments, Outputs, leaves

STATE = "state "  # starts the name of a saved tensor, as an output


class Runner:
    """Every run starts from the model's first state and from fresh copies of the inputs."""

    spoiled: Collection[str] = ()  # the caller's tensors that the reference's own backward writes
    drawing: Callable[[], AbstractContextManager[object]] = nullcontext  # makes what watches or sets a run's draws

    def __init__(
        self, reference: Reference, calls: list[Arguments], weights: Mapping[int, Tensor], seed: int = 0
    ) -> None:
        self.reference, self.calls, self.weights, self.seed = reference, calls, weights, seed
        self._moved: dict[int, tuple[Arguments, Arguments]] = {}
        self._kept = None if reference.stateful else reference.model(weights)

    def variant(
        self, calls: list[Arguments], seed: int, drawing: Callable[[], AbstractContextManager[object]] = nullcontext
    ) -> "Runner":
        """It has this one's effects and upstream gradients."""
        other = copy.copy(self)
        other.calls, other.seed, other.drawing, other._writes = calls, seed, drawing, self._writes
        other._moved = dict(self._moved)
        return other

    def seed_of(self, step: int) -> int:
        problem = self.reference.problem
        return problem.seed + self.seed if problem.as_bench else derive(problem.seed, "call", step, self.seed)

    def root(self, step: int) -> str:
        return "output" + self._when(step)

    def _when(self, step: int) -> str:
        return f" of call {step + 1}" if len(self.calls) > 1 else ""

    def states(self, step: int) -> dict[str, str]:
        """The saved tensors to judge after a call, each with its name as an output."""
        return {name: STATE + name for name in self.reference.states} if step == len(self.calls) - 1 else {}

    @property
    def optional(self) -> list[str]:
        """The outputs that a candidate may keep in some other form."""
        return list(self.states(len(self.calls) - 1).values())

    @property
    def scratch(self) -> list[str]:
        """The inputs that may be written, and do not count."""
        promise, judged = self.reference.promise, self.reference.traits.judges_writes
        written = (entry for step in self.effects for entry in step.items())
        return [
            name
            for key, name in written
            if promise(key).writing is Writing.SCRATCH or not (judged or promise(key).is_judged)
        ]

    def lacking(self, kinds: Mapping[str, str]) -> list[Mismatch]:
        """Those of the optional outputs that a candidate with these kinds of outputs should have had."""
        return []

    def void(self, kinds: Mapping[str, str]) -> str:
        """Why outputs of these kinds answer nothing that the case asks, if so."""
        return ""

    def gaps(self, kinds: Mapping[str, str]) -> Iterator[tuple[Code, str]]:
        """What outputs of these kinds leave unanswered."""
        if absent := [name for name, new in self.states(len(self.calls) - 1).items() if new not in kinds]:
            yield Code.WEIGHTS, f"the candidate has nothing to hold against the state {listed(absent, MOST_NAMED)}"

    def explained(self, mismatches: Sequence[Mismatch]) -> tuple[Mismatch, ...]:
        """With what is known of their cause."""
        return tuple(mismatches)

    def unreached(self, own: Mapping[str, Tensor]) -> Collection[str]:
        """Those of the reference's gradients that are zero whatever the upstream gradient is."""
        return ()

    def invocation(self, step: int, call: Arguments) -> Invocation:
        """What a worker must know to make that call, which may be another form of the one at `step`."""
        return Invocation(call.frame, self.root(step), self.states(step), self.effects[step])

    @property
    def effects(self) -> list[dict[str, str]]:
        """For each call, the inputs that the reference writes or may write, each with its name as an output."""
        return self._writes[0]

    @property
    def handed_back(self) -> list[dict[str, str]]:
        """For each call, the outputs that are such an input itself, each with that one's name as an output."""
        return self._writes[1]

    @cached_property
    def _writes(self) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
        found, back, names, promise = [], [], self.reference.input_names, self.reference.promise
        for step, model, inputs in self.steps(self.calls):
            versions = {name: tensor._version for name, tensor in inputs.tensors.items()}
            returned = inputs.call(model)
            given = self._resident(self.calls[step]).tensors
            written = {
                n: t
                for n, t in inputs.tensors.items()
                if promise(n).writing or t._version != versions[n] or not same_bytes(given[n], t)
            }
            found.append({name: f"input {names.get(name, name)}{self._when(step)}" for name in written})
            parts = leaves(returned, self.root(step)) if written else ()
            back.append({path: found[-1][n] for path, leaf in parts for n, t in written.items() if leaf is t})
        return found, back

    def steps(self, calls: list[Arguments]) -> Iterator[tuple[int, Any, Arguments]]:
        model = self.reference.model(self.weights) if self._kept is None else self._kept
        for step, call in enumerate(calls):
            inputs = self._resident(call).on(self.reference.device)
            seed_all(self.seed_of(step))
            yield step, model, inputs

    def _resident(self, call: Arguments) -> Arguments:
        """It goes to the device once, for all the runs of an envelope."""
        if id(call) not in self._moved:
            self._moved[id(call)] = call, Arguments(call.frame, moved(call.tensors, self.reference.device))
        return self._moved[id(call)][1]

    def outputs(self, context: AbstractContextManager[object]) -> Outputs:
        effects, made, drawing = self.effects, Outputs({}, {}), self.drawing()
        for step, model, inputs in self.steps(self.calls):
            args, kwargs = inputs.build()
            with torch.no_grad(), context, drawing:
                returned = {self.root(step): model(*args, **kwargs)}
                made |= Outputs.of(
                    returned | state.left_behind(model, self.states(step), inputs.tensors, effects[step])
                )
        return made

    def on(self, model: Any) -> "Runner":
        """The same calls of another model."""
        other = copy.copy(self)
        other._kept = model
        return other

    def __call__(self, context: AbstractContextManager[object]) -> dict[str, Tensor]:
        return self.outputs(context).tensors
