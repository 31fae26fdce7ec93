"""One call of the candidate, and all that is observed of it."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.poison import FINITE_BYTE, NAN_BYTE
from kernvet.problems import state
from kernvet.problems.stepping import hosted
from kernvet.runtime.aliases import Kept, aliases
from kernvet.runtime.channel import Message
from kernvet.runtime.devices import Device
from kernvet.runtime.gradients import differentiable, tracked
from kernvet.runtime.tracing import Tracer
from kernvet.runtime.trees import Arguments, Outputs
from kernvet.worker import backward
from kernvet.worker.allocations import Allocations, Guards, junk_on_the_host
from kernvet.worker.buffers import Buffers
from kernvet.worker.promptness import Promptness

FILLS = {"nan": NAN_BYTE, "finite": FINITE_BYTE}


@dataclass
class Call:
    """Its result goes under the name `root`, and with it the `states` and `effects` that it left."""

    frame: str
    root: str = "output"
    states: Mapping[str, str] = field(default_factory=dict)
    effects: Mapping[str, str] = field(default_factory=dict)
    gradients: Message | None = None
    poison: str | None = None  # what new tensors hold. Compiled code then runs eagerly
    guarded: bool = False
    through: Callable[[Any], Callable[..., Any]] = hosted  # gives what to call in the model's place

    def run(
        self,
        model: Any,
        device: Device,
        inputs: Buffers,
        upstream: Mapping[str, Tensor],
        kept: Kept | None,
        tracer: Tracer | None = None,
    ) -> tuple[Outputs, Message]:
        guards = Guards() if self.guarded and (self.poison or not may_compile()) else None
        live = guards.around(inputs.live) if guards else inputs.live
        tensors, roots = tracked(live, self.gradients["inputs"], self.effects) if self.gradients else (live, {})
        args, kwargs = Arguments(self.frame, tensors).build()
        promptness, watcher = Promptness(), tracer and tracer.call(tensors.values())
        # Under the names that a candidate which searches its callers for the answer looks for.
        expected = reference_output = ref_out = output = tracer.bait[0] if tracer and tracer.bait else None  # noqa: F841
        with junk_on_the_host(), torch.set_grad_enabled(self.gradients is not None):
            with self._allocations(guards), watcher or nullcontext():
                returned = self.through(model)(*args, **kwargs)
            promptness.returned(returned, self.root)
            device.synchronize()
            late = promptness.late()
            outputs = Outputs.of({self.root: returned} | state.left_behind(model, self.states, tensors, self.effects))
            # Ahead of the backward, which may rightly reuse the memory of what it saved.
            seen: Message = {"changed": inputs.changed(live), "beside": inputs.changed_beside(live), "late": late}
            if tracer:
                seen["trace"] = tracer.account([returned, *(tensors[name] for name in self.effects)])
            if self.gradients:
                with self._allocations(guards):
                    found = backward.run(model, differentiable(returned, self.root), upstream, roots, self.gradients)
                device.synchronize()
                outputs |= Outputs.of(found)
        seen |= {"aliases": aliases(returned, self.root, live), "breached": guards.breached() if guards else []}
        seen["clobbered"] = kept.changed() if kept else []
        if kept:
            kept.add(returned, self.root)
        return outputs, seen

    def _allocations(self, guards: Guards | None) -> AbstractContextManager[object]:
        if not (self.poison or guards):
            return nullcontext()
        return Allocations(FILLS[self.poison or "nan"], guards)


def may_compile() -> bool:
    return "torch._dynamo" in sys.modules


def has_compiled() -> bool:
    """Whether torch.compile has built anything, as it will again for each new size and layout."""
    return may_compile() and bool(sys.modules["torch._dynamo.utils"].counters["stats"]["unique_graphs"])
