"""One call of the reference and its backward pass. The gradients are further outputs."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.declared import Agreement
from kernvet.core.protocol import Gradients, Invocation
from kernvet.core.result import Mismatch
from kernvet.numerics.backward import Unfolding
from kernvet.numerics.formats import is_discrete, widest
from kernvet.oracle import contracts
from kernvet.oracle.inputs.floats import is_whole
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.problems import model as state
from kernvet.tensors.state import derive
from kernvet.tensors.trees import Arguments, Outputs, differentiable, gradients, tracked


def wanted_inputs(reference: Reference) -> list[str]:
    """Those that the problem marks; if it marks none, the floats that it draws, masks and labels aside."""
    tensors = reference.draw(0).tensors
    drawn = (
        k for k, t in tensors.items() if not is_discrete(t.dtype) and reference.origins[k].draws and not is_whole(t)
    )
    return [key for key, tensor in tensors.items() if tensor.requires_grad] or list(drawn)


class Backward(Runner):
    """Only the outputs named in `fed` get an upstream gradient; if it names none, all do."""

    def __init__(
        self, reference: Reference, call: Arguments, weights: Mapping[int, Tensor], fed: Collection[str], demanded: bool
    ) -> None:
        super().__init__(reference, [call], weights)
        self.fed, self.demanded = fed, demanded
        self.inputs = {key: f"gradient of {reference.input_names[key]}" for key in wanted_inputs(reference)}
        self.upstream: dict[str, Tensor] = {}
        self.unfed: set[str] = set()
        self._agreement: Agreement | None = None
        self.parameters: dict[str, str] = {}  # for each one's name, its gradient's

    @cached_property
    def found(self) -> list[str]:
        """The gradients that the reference has."""
        own = self.outputs(nullcontext()).tensors
        return [name for name in (*self.inputs.values(), *self.parameters.values()) if name in own]

    @property
    def optional(self) -> list[str]:
        return [*self.found, *super().optional]

    def lacking(self, kinds: Mapping[str, str]) -> list[Mismatch]:
        marked = [
            name for key, name in self.inputs.items() if self.demanded or self.calls[0].tensors[key].requires_grad
        ]
        missing = [n for n in (*marked, *self.parameters.values()) if n in self.found and kinds.get(n) == "None"]
        own = self.outputs(nullcontext()).tensors if missing else {}
        return [Mismatch(name, "is missing; the reference has one") for name in missing if own[name].any()]

    def void(self, kinds: Mapping[str, str]) -> str:
        shown = any(kinds.get(name, "None") != "None" for name in self.found)
        return "" if shown else "the candidate gave no gradient that can be held against the reference's"

    def invocation(self, step: int, call: Arguments) -> Invocation:
        inputs = {key: name for key, name in self.inputs.items() if name in self.found}
        parameters = {own: name for own, name in self.parameters.items() if name in self.found}
        return replace(super().invocation(step, call), gradients=Gradients(inputs, parameters))

    def outputs(self, context: AbstractContextManager[object]) -> Outputs:
        effects = self.effects[0]
        _, model, inputs = next(self.steps(self.calls))
        with torch.enable_grad():
            tensors, leaves = tracked(inputs.tensors, self.inputs, effects)
            roots = {self.inputs[key]: leaf for key, leaf in leaves.items()} | self._parameters_of(model)
            args, kwargs = Arguments(inputs.frame, tensors).build()
            unfolding = nullcontext() if isinstance(context, nullcontext) else Unfolding()
            with context, unfolding:
                returned = model(*args, **kwargs)
                made = Outputs.of({"output": returned} | state.left_behind(model, self.states(0), tensors, effects))
            self._agreement = agreed = self._agreement or contracts.agreement(self, made)
            ends = {path: end for path, end in differentiable(returned, "output").items() if agreed.can_be_fed(path)}
            upstream = self._upstream(ends, agreed)
            with context, unfolding:
                found = gradients(ends, upstream, roots)
                return made | Outputs.of({name: value for name, value in found.items() if value is not None})

    def _parameters_of(self, model: Any) -> dict[str, Tensor]:
        held = dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
        self.parameters = {own: f"gradient of self.{own}" for own, value in held.items() if value.requires_grad}
        return {name: held[own] for own, name in self.parameters.items()}

    def _upstream(self, ends: Mapping[str, Tensor], agreed: Agreement) -> dict[str, Tensor]:
        """Drawn once, outside any shadow run, for both sides."""
        wanted = {*self.fed, *list(ends)[: self.demanded]}  # a kernel may leave out a statistic, but not its result
        fed = {path: end for path, end in ends.items() if path in wanted} or ends
        self.unfed = set(ends) - set(fed)
        for path, end in fed.items():
            if path not in self.upstream:
                generator = torch.Generator().manual_seed(derive(self.reference.problem.seed, "upstream", path))
                drawn = torch.randn(end.shape, generator=generator, dtype=widest(end.dtype), device="cpu")
                self.upstream[path] = agreed.blanked({path: drawn.to(end)})[path].cpu()
        return {path: self.upstream[path].to(end.device, copy=True) for path, end in fed.items()}
