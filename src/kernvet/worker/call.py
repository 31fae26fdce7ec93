"""One call of the candidate, and all that is observed of it."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from kernvet.backends.devices import Device
from kernvet.backends.tracer import Tracer
from kernvet.contracts.comparison import FINITE_BYTE, NAN_BYTE
from kernvet.core.protocol import Conduct, Gradients, Trace
from kernvet.problems import model as state
from kernvet.problems.parts import tapped
from kernvet.problems.stepper import hosted
from kernvet.process import blame
from kernvet.tensors.transport import is_plain, same_bytes
from kernvet.tensors.trees import (
    Arguments,
    Kept,
    Outputs,
    aliases,
    callers_own,
    differentiable,
    gradients,
    leaves,
    tracked,
)
from kernvet.worker.guards import Allocations, Buffers, Guards, junk_on_the_host
from kernvet.worker.requests import Call as Request

JOIN_SECONDS = 0.25  # for the threads that a call started; a pool's never end
QUIET_SECONDS = 0.002  # a sleep in which the process uses next to no CPU shows that its threads have stopped
MOST_WAITS = 100  # a thread that spins is never quiet
LATE = "{} was still being written after the call had returned, by {}"
LAZY = "{} is a {}, a tensor subclass whose values are computed when they are read"
OURS = ("torch", "kernvet")
CUSTOM_OPS = "torch._library.autograd"  # where the Function behind `register_autograd` is defined
FILLS = {"nan": NAN_BYTE, "finite": FINITE_BYTE}


# Whether the outputs were finished when it returned, and not left to a thread, a stream or their first reader.


class Late(NamedTuple):
    message: str
    deliberate: bool  # else it may be a stream that was not joined, which is a slip


class Promptness:
    """Made before a call."""

    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._early: list[tuple[str, Tensor, Tensor | None]] = []

    def returned(self, value: Any, root: str) -> None:
        """At once after the call, ahead of any synchronisation."""
        threaded = len(sys._current_frames()) > 1
        for name, leaf in leaves(value, root):
            if isinstance(leaf, Tensor) and (
                _is_users_own(leaf) or (is_ordinary(leaf) and (threaded or not leaf.is_cpu))
            ):
                self._early.append((name, leaf, None if _has_no_values(leaf) else frozen(leaf)))

    def late(self) -> Late | None:
        """The evidence, once the device has been synchronised."""
        if self._early and len(sys._current_frames()) > 1:
            self._let_threads_finish()
        for name, leaf, early in self._early:
            if early is not None and same_bytes(early, frozen(leaf.detach().clone())):
                continue
            if _is_users_own(leaf):
                return Late(LAZY.format(name, type(leaf).__name__), True)
            writer = "another thread" if leaf.is_cpu else "a stream or thread that it did not wait for"
            return Late(LATE.format(name, writer), leaf.is_cpu)
        return None

    def _let_threads_finish(self) -> None:
        deadline = time.monotonic() + JOIN_SECONDS
        for thread in set(threading.enumerate()) - self._threads:
            if not isinstance(thread, threading._DummyThread):
                thread.join(max(0.0, deadline - time.monotonic()))
        for _ in range(MOST_WAITS):
            before = time.process_time()
            time.sleep(QUIET_SECONDS)
            if time.process_time() - before < QUIET_SECONDS / 4:
                return


def is_ordinary(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and is_plain(value)


def _is_users_own(tensor: Tensor) -> bool:
    """A subclass that the candidate defines. A library's, or the problem's, is charged for its reading when timed."""
    home = sys.modules.get(type(tensor).__module__)
    own = blame.is_users(getattr(home, "__file__", None) or "<none>")
    return own and type(tensor).__module__ not in ("kernvet_problem", "kernvet_suite")


def _has_no_values(tensor: Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def frozen(tensor: Tensor) -> Tensor:
    """A dense, plain copy. Where that is a copy of bytes on the CPU, no Python thread can run meanwhile."""
    with torch._C.DisableTorchFunction():
        if not (tensor.is_cpu and tensor.numel() and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
            return Tensor.clone(Tensor.detach(tensor), memory_format=torch.contiguous_format)
        held = bytearray((ctypes.c_char * tensor.nbytes).from_address(Tensor.data_ptr(tensor)))
        return torch.frombuffer(held, dtype=torch.uint8).view(tensor.dtype).view(tensor.shape)


# The call, and its backward.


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
    if plan.twice:  # with an upstream gradient of its own, which a backward may use up
        gradients(outputs, {path: given.clone() for path, given in upstream.items()}, named, keep=True)
    found = dict.fromkeys(n for n, entry in paired.items() if plan.demanded and entry.own in held)
    found |= gradients(outputs, upstream, named)
    for name, entry in wanted.items():
        if (gradient := found[name]) is not None:
            found[name] = state.as_references(gradient, entry)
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
        with junk_on_the_host(), device.junk(), torch.set_grad_enabled(call.gradients is not None):
            autocast = call.autocast and torch.autocast(device.kind, getattr(torch, call.autocast))
            taps = tapped(model, call.parts) if call.parts else nullcontext(dict[str, Tensor]())
            with self._allocations(guards), watcher or nullcontext(), autocast or nullcontext(), taps as parts:
                returned = self.through(model)(*args, **kwargs)
            promptness.returned(returned, call.root)
            device.synchronize()
            self.late = promptness.late()
            left = state.left_behind(model, call.states, tensors, call.effects)
            left |= state.renamed_states(model, call.states, request.counterparts)
            outputs = Outputs.of({call.root: returned} | left | parts)
            changed, beside, spoiled = inputs.changed(live), inputs.changed_beside(live), list[str]()
            if tracer:
                self.trace = tracer.account([returned, *(tensors[name] for name in call.effects)])
            if call.gradients:
                callers = callers_own(model, tensors, returned, upstream)
                with self._allocations(guards):
                    found = backward(model, differentiable(returned, call.root), upstream, roots, request)
                device.synchronize()
                outputs, spoiled = outputs | Outputs.of(found), callers.changed()
        breached, clobbered = guards.breached() if guards else [], kept.changed() if kept else []
        if kept:
            kept.add(returned, call.root)
        return outputs, Conduct(changed, beside, breached, aliases(returned, call.root, live), clobbered, spoiled)

    def _allocations(self, guards: Guards | None) -> AbstractContextManager[object]:
        if not (self.request.poison or guards):
            return nullcontext()
        return Allocations(FILLS[self.request.poison or "nan"], guards)


def may_compile() -> bool:
    return "torch._dynamo" in sys.modules


def has_compiled() -> bool:
    """Whether torch.compile has built anything, as it will again for each new size and layout."""
    return may_compile() and bool(sys.modules["torch._dynamo.utils"].counters["stats"]["unique_graphs"])
