"""Captures a candidate's calls as graphs and replays them: CUDA's own graphs, or an emulation of them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernvet.backends.devices import Device
from kernvet.core.protocol import Padding, Replays
from kernvet.problems.stepper import Stepper, host_step_of, hosted, method_of
from kernvet.problems.steps import Step, numbered
from kernvet.tensors.transport import duplicate, overlap, padded, same_bytes, span
from kernvet.tensors.trees import Arguments
from kernvet.worker.graphs.captures import Emulated, Real
from kernvet.worker.graphs.snapshot import Snapshot, window

MODES = (bool, str, Enum, torch.dtype, type(None))


# Which calls can share a graph, and the static buffers that their tensors are copied into.


def modes(step: Step) -> Hashable:
    """The arguments that choose a path. An engine keeps a graph for each, whatever its host step does."""
    return frozenset((at, arg) for at, arg in (*enumerate(step.args), *step.kwargs.items()) if isinstance(arg, MODES))


def aliases(tensors: Mapping[str, Tensor]) -> tuple[tuple[str, str, int], ...]:
    """The pairs that overlap, and how many bytes apart they start."""
    pairs = ((a, b) for a in tensors for b in tensors if a < b and overlap(span(tensors[a]), span(tensors[b])))
    return tuple((a, b, tensors[a].data_ptr() - tensors[b].data_ptr()) for a, b in pairs)


def buffers_for(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """They overlap as the tensors do. The others lie apart, since a later call's may be anywhere."""
    groups = {name: {name} for name in tensors}
    for first, second, _ in aliases(tensors):
        groups |= dict.fromkeys(both := groups[first] | groups[second], both)
    copies = (duplicate({name: tensors[name] for name in group}) for group in set(map(frozenset, groups.values())))
    return {name: buffer for copy in copies for name, buffer in copy.items()}


def write(target: Tensor, value: Tensor) -> None:
    once = tuple(slice(None) if stride else slice(1) for stride in target.stride())  # an expanded axis
    target.detach()[once].copy_(value.detach()[once])


# What a serving engine does: one graph for each shape of call, whose arguments are copied into static buffers.


@dataclass
class _Graph:
    buffers: dict[str, Tensor]
    warm: bool = False
    replay: Callable[[], object] | None = None
    returned: Any = None
    replays: int = 0


class Graphs:
    """Those of one case."""

    def __init__(self, device: Device) -> None:
        self._machine = Real() if device.kind == "cuda" else Emulated()
        self._graphs: dict[Hashable, _Graph] = {}

    def replays(self) -> Replays:
        replays = max((graph.replays for graph in self._graphs.values()), default=0)
        machine = self._machine
        return Replays(replays, machine.doubt, machine.notes, machine.holds_freed, machine.wrote_freed)

    def calling(self, model: Any, padding: Mapping[str, Padding]) -> Callable[..., Any]:
        """What to call in the model's place. `padding` has an entry for each step to capture, by its number."""
        if isinstance(model, Stepper):
            return partial(self._sequence, model, padding)
        if not padding:
            return lambda *args, **kwargs: self._eagerly(model, Step("forward", *args, **kwargs))
        return lambda *args, **kwargs: self._take(model, Step("forward", *args, **kwargs), padding["1"], set())

    def _eagerly(self, model: Any, step: Step) -> Any:
        with self._machine.eagerly(model, _split(step).tensors.values()):
            return hosted(model, step.method)(*step.args, **step.kwargs)

    def _sequence(
        self, stepper: Stepper, padding: Mapping[str, Padding], steps: list[Step], only: list[int] | None = None
    ) -> Any:
        captured = [step for number, step in numbered(steps, only) if str(number) in padding]
        kept = {method: _always_passed(method, captured) for method in {step.method for step in captured}}

        def take(number: int, step: Step) -> Any:
            if str(number) in padding:
                return self._take(stepper.model, step, padding[str(number)], kept[step.method])
            return self._eagerly(stepper.model, step)

        return stepper.run(take, steps, only)

    def _take(self, model: Any, step: Step, padding: Padding, kept: set[Hashable]) -> Any:
        """The tensors in `kept`, such as a cache, are captured where they lie, and so are views of them."""
        given, host_step = _split(step), host_step_of(model, step.method)
        lying = [tensor for name, tensor in given.tensors.items() if name not in padding and window(tensor) in kept]
        copied = {
            name: padded(tensor, *padding[name]) if name in padding else tensor
            for name, tensor in given.tensors.items()
            if name in padding or not any(overlap(span(tensor), span(other)) for other in lying)
        }
        layouts = [
            (copied[n].shape, copied[n].stride(), t.dtype) if n in copied else window(t)
            for n, t in given.tensors.items()
        ]
        # A number is frozen into a graph, so another needs another graph, unless a host step can bring it in.
        frozen = modes(step) if host_step else given.frame
        graph = self._filled((step.method, frozen, aliases(copied), *layouts), copied)
        args, kwargs = Arguments(given.frame, tensors := given.tensors | graph.buffers).build()
        with self._machine.eagerly(model, tensors.values()):
            if host_step:
                host_step(*args, **kwargs)
        returned = self._run(graph, partial(method_of(model, step.method), *args, **kwargs), model, tensors)
        for name, value in copied.items():
            if not same_bytes(value, written := graph.buffers[name]):
                write(given.tensors[name], written[: len(given.tensors[name])] if name in padding else written)
        return returned

    def _filled(self, key: Hashable, values: Mapping[str, Tensor]) -> _Graph:
        if key not in self._graphs:
            self._graphs[key] = _Graph(buffers_for(values))
        for name, value in values.items():
            write(self._graphs[key].buffers[name], value)
        return self._graphs[key]

    def _run(self, graph: _Graph, call: Callable[[], Any], model: Any, tensors: Mapping[str, Tensor]) -> Any:
        if graph.replay:
            graph.replay()
        else:
            before = Snapshot(model, tensors)
            if not graph.warm:
                graph.warm, (returned, strayed) = True, self._machine.warm_up(call, before)
                # What it made or counted in Python cannot be taken back, so the warm-up stands as this call.
                if strayed or not before.differs_only_in_values():
                    return returned
                before.restore()
            graph.returned, graph.replay = self._machine.capture_and_replay(call, before)
        graph.replays += 1
        return graph.returned


def _split(step: Step) -> Arguments:
    return Arguments.of(step.args, step.kwargs)


def _always_passed(method: str, steps: Sequence[Step]) -> set[Hashable]:
    return set.intersection(*(set(map(window, _split(s).tensors.values())) for s in steps if s.method == method))
