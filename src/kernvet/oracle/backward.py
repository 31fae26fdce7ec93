"""One call of the reference and its backward pass. The gradients are further outputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.close import kind
from kernvet.contracts.declared import Agreement
from kernvet.core.protocol import Gradients, Invocation
from kernvet.core.result import Code, Mismatch
from kernvet.core.words import listed
from kernvet.numerics.backward import Unfolding
from kernvet.numerics.formats import is_discrete, is_inexact, widest
from kernvet.oracle import contracts
from kernvet.oracle.inputs.floats import is_whole
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.problems import model as state
from kernvet.tensors.state import derive
from kernvet.tensors.trees import Arguments, Outputs, callers_own, differentiable, gradients, leaves, tracked

NO_GRADIENT = "the reference has no gradient"


def wanted_inputs(reference: Reference) -> list[str]:
    """Those that the problem marks; if it marks none, the floats that it draws, masks and labels aside."""
    tensors = reference.draw(0).tensors
    drawn = (
        k for k, t in tensors.items() if not is_discrete(t.dtype) and reference.origins[k].draws and not is_whole(t)
    )
    return [key for key, tensor in tensors.items() if tensor.requires_grad] or list(drawn)


class Backward(Runner):
    """`fed` are the candidate's outputs that have a gradient; `asked` is --backward.

    A gradient that the reference does not have is an output too, and is zero.
    """

    def __init__(
        self, reference: Reference, call: Arguments, weights: Mapping[int, Tensor], fed: Collection[str], asked: bool
    ) -> None:
        super().__init__(reference, [call], weights)
        self.fed, self.asked, self.demanded = fed, asked, asked or reference.marked
        self.inputs = {key: f"gradient of {reference.input_names[key]}" for key in wanted_inputs(reference)}
        self.parameters: dict[str, str] = {}  # for each one's name, its gradient's
        self.upstream: dict[str, Tensor] = {}
        self._agreement: Agreement | None = None
        # What a run finds
        self._ends: list[str] = []  # the reference's outputs that have a gradient
        self._absent: set[str] = set()  # the gradients that it does not have

    # What the candidate is held to

    @property
    def _names(self) -> list[str]:
        return [*self.inputs.values(), *self.parameters.values()]

    @cached_property
    def _nonzero(self) -> dict[str, str]:
        """The reference's gradients that a candidate cannot do without, each with its kind."""
        own = self.outputs(nullcontext()).tensors
        return {name: kind(own[name]) for name in self._names if own[name].any()}

    @property
    def found(self) -> list[str]:
        """The gradients that the reference has."""
        nonzero = self._nonzero
        return [name for name in self._names if name in nonzero or name not in self._absent]

    @property
    def optional(self) -> list[str]:
        return [*self._names, *super().optional]

    def lacking(self, kinds: Mapping[str, str]) -> list[Mismatch]:
        marked = [name for key, name in self.inputs.items() if self.asked or self.calls[0].tensors[key].requires_grad]
        missing = [n for n in (*marked, *self.parameters.values()) if n in self._nonzero and kinds.get(n) == "None"]
        return [Mismatch(name, "is missing; the reference has one") for name in missing]

    def void(self, kinds: Mapping[str, str]) -> str:
        if self.asked and not self.found:
            return NO_GRADIENT
        shown = not self._nonzero or any(kinds.get(name, "None") != "None" for name in self.found)
        return "" if shown else "the candidate gave no gradient that can be held against the reference's"

    def gaps(self, kinds: Mapping[str, str]) -> Iterator[tuple[Code, str]]:
        assert self._agreement is not None
        unfed = [path for path in self._ends if path not in self.upstream]
        bound = [path for path in unfed if not self._agreement.can_be_fed(path)]
        unshown = [name for name, own in self._nonzero.items() if kinds.get(name) != own]
        absent = [name for name in unshown if kinds.get(name) == "None"]
        for code, told, names in (
            (Code.REFERENCE, "no gradient was sent through {}, whose contract lets elements move", bound),
            (Code.REFUSED, "no gradient was sent through {}: the candidate's has none", _but(unfed, bound)),
            (Code.REFUSED, "the candidate gives no {}, and the problem asks for none", absent),
            (Code.WEIGHTS, "the candidate has nothing to hold against the {}", _but(unshown, absent)),
        ):
            if names:
                yield code, told.format(listed(names))

    def explained(self, mismatches: Sequence[Mismatch]) -> tuple[Mismatch, ...]:
        if not any(found.output in self._names for found in mismatches):
            return tuple(mismatches)
        told = "{}; the reference has no such gradient, so it must be None or zero"
        worded = [replace(m, message=told.format(m.message)) if m.output in self._absent else m for m in mismatches]
        cut = [path for path in self.upstream if path not in self.fed]
        leaking = [path for path in self.upstream if path not in self._ends]
        return (
            *worded,
            *(Mismatch(path, "has no gradient; the reference's has one") for path in cut),
            *(Mismatch(path, "has a gradient; the reference's has none") for path in leaking),
        )

    def unreached(self, own: Mapping[str, Tensor]) -> Collection[str]:
        """NaN goes wherever an upstream gradient goes, also into a product with zero and a sum that cancels."""
        zero = [name for name in self._names if not own[name].any()]
        if not _but(zero, self._absent):
            return zero
        try:
            poisoned = self._run(nullcontext(), torch.nan).tensors
        except RuntimeError:
            return self._absent
        return [name for name in zero if not poisoned[name].any()]

    # The run

    def invocation(self, step: int, call: Arguments) -> Invocation:
        wanted = Gradients(self.inputs, self.parameters, self.demanded)
        return replace(super().invocation(step, call), gradients=wanted)

    def outputs(self, context: AbstractContextManager[object]) -> Outputs:
        return self._run(context)

    def _run(self, context: AbstractContextManager[object], fill: float | None = None) -> Outputs:
        """With a `fill`, the upstream gradients hold nothing else."""
        effects, as_written = self.effects[0], isinstance(context, nullcontext)
        _, model, inputs = next(self.steps(self.calls))
        with torch.enable_grad():
            tensors, wanted = tracked(inputs.tensors, self.inputs, effects)
            roots = {self.inputs[key]: leaf for key, leaf in wanted.items()} | self._parameters_of(model)
            args, kwargs = Arguments(inputs.frame, tensors).build()
            unfolding, drawing = nullcontext() if as_written else Unfolding(), self.drawing()
            with context, unfolding, drawing:
                returned = model(*args, **kwargs)
                made = Outputs.of({"output": returned} | state.left_behind(model, self.states(0), tensors, effects))
            is_first = self._agreement is None
            self._agreement = self._agreement or contracts.agreement(self, made)
            ends, upstream = differentiable(returned, "output"), self._upstream(returned, self._agreement)
            upstream = upstream if fill is None else {path: given.fill_(fill) for path, given in upstream.items()}
            callers = callers_own(model, tensors, returned, upstream) if is_first else None
            with context, unfolding, drawing:
                found = gradients(ends, upstream, {name: root for name, root in roots.items() if root.requires_grad})
                dense = {n: torch.zeros_like(root) if found.get(n) is None else found[n] for n, root in roots.items()}
                made |= Outputs.of(dense)
        if callers:
            self._ends, self.spoiled = list(ends), callers.changed()
            self._absent = {name for name in roots if found.get(name) is None}
        return made

    def _parameters_of(self, model: Any) -> dict[str, Tensor]:
        """A problem for inference may freeze them only because it has no use for their gradients."""
        held = dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
        judged = (n for n, t in held.items() if t.requires_grad or (self.demanded and not is_discrete(t.dtype)))
        self.parameters = {own: f"gradient of self.{own}" for own in judged}
        return {name: held[own] for own, name in self.parameters.items()}

    def _to_feed(self, returned: Any, agreed: Agreement) -> dict[str, Tensor]:
        """A problem that wants gradients wants them through each output that has one, and through no other.

        Else a kernel may leave out a statistic, though under --backward not its result.
        """
        floats = {
            path: leaf
            for path, leaf in leaves(returned, "output")
            if isinstance(leaf, Tensor) and is_inexact(leaf) and agreed.can_be_fed(path)
        }
        ends = {path: leaf for path, leaf in floats.items() if leaf.requires_grad}
        if self.reference.marked:
            return {path: leaf for path, leaf in floats.items() if path in ends or path in self.fed}
        wanted = {*self.fed, *list(ends)[: self.asked]}
        return {path: end for path, end in ends.items() if path in wanted} or ends

    def _upstream(self, returned: Any, agreed: Agreement) -> dict[str, Tensor]:
        """Drawn once, outside any shadow run, for both sides."""
        fed = self._to_feed(returned, agreed)
        for path, end in fed.items():
            if path not in self.upstream:
                generator = torch.Generator().manual_seed(derive(self.reference.problem.seed, "upstream", path))
                drawn = torch.randn(end.shape, generator=generator, dtype=widest(end.dtype), device="cpu")
                self.upstream[path] = agreed.blanked({path: drawn.to(end)})[path].cpu()
        return {path: self.upstream[path].to(end.device, copy=True) for path, end in fed.items()}


def _but(names: Sequence[str], others: Collection[str]) -> list[str]:
    return [name for name in names if name not in others]
