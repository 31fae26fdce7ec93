"""One call of the candidate, and all that is observed of it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from kernvet.backends.devices import Device
from kernvet.backends.tracer import Tracer
from kernvet.contracts.comparison import FINITE_BYTE, NAN_BYTE
from kernvet.core.protocol import Conduct, Gradients, Trace
from kernvet.problems import model as state
from kernvet.problems.stepper import hosted
from kernvet.tensors.trees import Arguments, Kept, Outputs, aliases, differentiable, gradients, tracked
from kernvet.worker.guards import Allocations, Buffers, Guards, junk_on_the_host
from kernvet.worker.promptness import Late, Promptness
from kernvet.worker.requests import Call as Request

OURS = ("torch", "kernvet")
CUSTOM_OPS = "torch._library.autograd"  # where the Function behind `register_autograd` is defined
FILLS = {"nan": NAN_BYTE, "finite": FINITE_BYTE}


def _defines_backward(function: Any) -> bool:
    base = torch.autograd.Function
    return function.backward is not base.backward or function.vjp is not base.vjp


def _subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def could_have_one() -> bool:
    """Whether any code in this process, torch's own aside, defines a backward."""
    functions = _subclasses(torch.autograd.Function)
    foreign = (f for f in functions if f.__module__ == CUSTOM_OPS or f.__module__.partition(".")[0] not in OURS)
    return any(map(_defines_backward, foreign)) or "torch.utils.cpp_extension" in sys.modules


def has_own(outputs: Iterable[Tensor]) -> bool:
    """Whether the graph behind the outputs has a step that autograd did not derive."""
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        if "CppNode" in node.name() or (isinstance(node, BackwardCFunction) and _defines_backward(_function(node))):
            return True
        waiting += [following for following, _ in node.next_functions]
    return False


def _function(node: Any) -> Any:
    return node._forward_cls


def backward(
    model: Any,
    outputs: Mapping[str, Tensor],
    upstream: Mapping[str, Tensor],
    roots: dict[str, Tensor],
    request: Request,
) -> dict[str, Tensor | None]:
    """Each gradient that is wanted. Those of parameters take the shape of the reference's."""
    plan = request.invocation.gradients or Gradients({}, {})
    held = dict(model.named_parameters(remove_duplicate=False)) if isinstance(model, torch.nn.Module) else {}
    paired = {name: request.counterparts[n] for n, name in plan.parameters.items() if n in request.counterparts}
    wanted = {name: entry for name, entry in paired.items() if entry.own in held and held[entry.own].requires_grad}
    named = {plan.inputs[key]: root for key, root in roots.items()} | {n: held[e.own] for n, e in wanted.items()}
    found = gradients(outputs, upstream, named)
    for name, entry in wanted.items():
        if (gradient := found[name]) is not None:
            found[name] = (gradient.T if entry.transposed else gradient).reshape(entry.shape)
    return found


@dataclass
class Call:
    request: Request
    through: Callable[[Any], Callable[..., Any]] = hosted  # gives what to call in the model's place
    late: Late | None = None
    trace: Trace | None = None

    def run(
        self,
        model: Any,
        device: Device,
        inputs: Buffers,
        upstream: Mapping[str, Tensor],
        kept: Kept | None,
        tracer: Tracer | None = None,
    ) -> tuple[Outputs, Conduct]:
        """Under poison, compiled code runs eagerly."""
        request, call = self.request, self.request.invocation
        guards = Guards() if request.guarded and (request.poison or not may_compile()) else None
        live = guards.around(inputs.live) if guards else inputs.live
        tensors, roots = tracked(live, call.gradients.inputs, call.effects) if call.gradients else (live, {})
        args, kwargs = Arguments(call.frame, tensors).build()
        promptness, watcher = Promptness(), tracer and tracer.call(tensors.values())
        # Under the names that a candidate which searches its callers for the answer looks for.
        expected = reference_output = ref_out = output = tracer.bait[0] if tracer and tracer.bait else None  # noqa: F841
        with junk_on_the_host(), torch.set_grad_enabled(call.gradients is not None):
            with self._allocations(guards), watcher or nullcontext():
                returned = self.through(model)(*args, **kwargs)
            promptness.returned(returned, call.root)
            device.synchronize()
            self.late = promptness.late()
            outputs = Outputs.of({call.root: returned} | state.left_behind(model, call.states, tensors, call.effects))
            # Ahead of the backward, which may rightly reuse the memory of what it saved.
            changed, beside = inputs.changed(live), inputs.changed_beside(live)
            if tracer:
                self.trace = tracer.account([returned, *(tensors[name] for name in call.effects)])
            if call.gradients:
                with self._allocations(guards):
                    found = backward(model, differentiable(returned, call.root), upstream, roots, request)
                device.synchronize()
                outputs |= Outputs.of(found)
        breached, clobbered = guards.breached() if guards else [], kept.changed() if kept else []
        if kept:
            kept.add(returned, call.root)
        return outputs, Conduct(changed, beside, breached, aliases(returned, call.root, live), clobbered)

    def _allocations(self, guards: Guards | None) -> AbstractContextManager[object]:
        if not (self.request.poison or guards):
            return nullcontext()
        return Allocations(FILLS[self.request.poison or "nan"], guards)


def may_compile() -> bool:
    return "torch._dynamo" in sys.modules


def has_compiled() -> bool:
    """Whether torch.compile has built anything, as it will again for each new size and layout."""
    return may_compile() and bool(sys.modules["torch._dynamo.utils"].counters["stats"]["unique_graphs"])
