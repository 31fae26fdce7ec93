"""The worker's side of a timing: a few calls, each with its own values in the same storage, and what they return."""

import os
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.backends.devices import Device
from kernvet.core.protocol import Inputs, Invocation, Returned
from kernvet.problems import model as state
from kernvet.tensors import transport
from kernvet.tensors.state import seed_all
from kernvet.tensors.trees import Arguments, Outputs, leaves
from kernvet.worker.call import frozen, is_ordinary
from kernvet.worker.guards import Buffers
from kernvet.worker.large import Large
from kernvet.worker.requests import Collected
from kernvet.worker.watch import Cheated

Leaves = dict[str, Any]
Keep = Callable[[Leaves], None]
Glimpse = dict[str, tuple[int, int]]

_dice = random.SystemRandom()


class Stopwatch:
    """Three requests, so that the judge's clock can enclose the calls and little else."""

    def __init__(self, device: Device) -> None:
        self._device, self._inputs = device, Buffers(device.name)
        self._staged: list[tuple[Invocation, dict[str, Tensor]]] = []
        self._returned: list[Leaves] = []
        self._made = self._strided = self._core = 0

    def stage(self, calls: Sequence[Inputs], core: int) -> None:
        """On the device, so that no clock around the calls encloses their transport."""
        self._staged, self._core = [], core
        for call in calls:
            self._staged.append((call.invocation, transport.moved(transport.unpack(call.tensors), self._device.name)))

    def run(self, model: Any, cold: bool, seed: int | None = None) -> list[float]:
        """`seed` is set before each call."""
        self._returned = []
        _move_to(self._core)
        with torch.no_grad():
            return [
                self._timed(model, call, self._live(values), cold, seed, self._keep) for call, values in self._staged
            ]

    def run_large(self, model: Any, large: Large, cold: bool, seed: int | None = None) -> list[float]:
        large.drop()
        with torch.no_grad():
            return [self._timed(model, large.invocation, large.live, cold, seed, large.hold)]

    def collect_large(self, large: Large, places: int) -> Collected:
        return Collected([large.outputs(places)], self._made, 0)

    def burst(self, model: Any, seed: int | None = None) -> None:
        """Untimed, with no more than a copy between the calls, as a model or another harness makes them."""
        inputs = [transport.duplicate(values, self._device.name) for _, values in self._staged]
        calls = [
            (call, live, Arguments(call.frame, live).build())
            for (call, _), live in zip(self._staged, inputs, strict=True)
        ]
        found = []
        with torch.no_grad():
            for call, _, (args, kwargs) in calls:
                if seed is not None:
                    seed_all(seed)
                found.append(_copied(_read(model(*args, **kwargs), call.root)))
        self._device.synchronize()
        self._returned = [
            returned | state.left_behind(model, call.states if returned is found[-1] else {}, live, call.effects)
            for returned, (call, live, _) in zip(found, calls, strict=True)
        ]

    def collect(self) -> Collected:
        found = [Outputs.of(returned, copy=False) for returned in self._returned]
        packed, self._returned = transport.pack_each([outputs.tensors for outputs in found]), []
        returned = [Returned(tensors, outputs.kinds) for tensors, outputs in zip(packed, found, strict=True)]
        return Collected(returned, self._made, self._strided)

    def peak_bytes(self, model: Any, large: Large | None = None) -> int | None:
        if large:
            large.drop()
        call, live = (large.invocation, large.live) if large else (self._staged[-1][0], self._live(self._staged[-1][1]))
        args, kwargs = Arguments(call.frame, live).build()
        with torch.no_grad():
            return self._device.peak_bytes(lambda: model(*args, **kwargs))

    def _live(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch._C.DisableTorchFunction(), _disable_current_modes():  # a mode left behind could start work here
            self._inputs.write(values)
        return self._inputs.live

    def _timed(
        self, model: Any, call: Invocation, live: dict[str, Tensor], cold: bool, seed: int | None, keep: Keep
    ) -> float:
        """An outer clock also encloses a glimpse of the outputs: work that is put off is either charged or seen."""
        (args, kwargs), returned, place = Arguments(call.frame, live).build(), Leaves(), _dice.random()
        began = [0.0]

        def called() -> None:
            began[0] = perf_counter()
            returned.update(_read(model(*args, **kwargs), call.root))

        if seed is not None:
            seed_all(seed)
        seconds = self._device.seconds(called, cold=cold)
        glimpsed, outer = _glimpse(returned, place), perf_counter() - began[0]
        self._leave(returned | state.left_behind(model, {}, live, call.effects), live, keep)
        _require_unchanged(glimpsed, _glimpse(returned, place))
        outer += _release(returned, _states(model, call.states), place)
        return max(seconds, outer - self._device.glimpse_seconds * (2 + len(glimpsed)))

    def _leave(self, left: Leaves, live: dict[str, Tensor], keep: Keep) -> None:
        keep(left)
        self._strided = sum(t.numel() for t in left.values() if is_ordinary(t) and not t.is_contiguous())
        self._made = _made_bytes(left, live)

    def _keep(self, left: Leaves) -> None:
        self._returned.append(_copied(left))


def _move_to(core: int) -> None:
    """Both sides of a round start on one core. Left alone, each keeps to its own, and one of them shares it."""
    with suppress(OSError):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[core % len(cores)]])
        os.sched_setaffinity(0, cores)


def _release(returned: Leaves, states: Leaves, place: float) -> float:
    """The seconds that it takes to let go of the outputs, which may have finalizers."""
    glimpsed, began = _glimpse(states, place), perf_counter()
    returned.clear()
    seconds = perf_counter() - began
    _require_unchanged(glimpsed, _glimpse(states, place))
    return seconds


def _states(model: Any, names: Mapping[str, str]) -> Leaves:
    """Without `state_dict`, which a model may use to bring them up to date."""
    return {names[name]: tensor for name, tensor in state.tensors(model).items() if name in names} if names else {}


def _require_unchanged(before: Glimpse, after: Glimpse) -> None:
    if changed := [name for name, seen in after.items() if seen != before[name]]:
        raise Cheated(f"{changed[0]} was still being written after the call had returned")


def _glimpse(returned: Leaves, place: float) -> Glimpse:
    """Two bytes of each output: one at that share of its elements, and its last."""
    found = {}
    for name, tensor in returned.items():
        if is_ordinary(tensor) and tensor.numel():
            storage, size, start = tensor.untyped_storage(), tensor.itemsize, tensor.storage_offset()
            last = sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
            middle = int(place * last) if last < tensor.numel() else 0  # the gaps of a slice are not its own
            found[name] = storage[(start + middle) * size], storage[(start + last) * size]
    return found


def _read(value: Any, root: str) -> Leaves:
    """Inside the timer, so that a lazy container or tensor pays for what it puts off."""
    if type(value) is Tensor:
        return {root: value}
    found = dict(leaves(value, root))
    return found | {name: leaf.clone() for name, leaf in found.items() if _is_subclass(leaf)}


def _copied(returned: Leaves) -> Leaves:
    """Whether a result outlasts the next call is the `memory` probe's question."""
    return {name: frozen(leaf) if is_ordinary(leaf) else leaf for name, leaf in returned.items()}


def _is_subclass(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and type(leaf) not in (Tensor, torch.nn.Parameter)


def _made_bytes(returned: Leaves, inputs: dict[str, Tensor]) -> int:
    """What the call must have written: no view of an input, and an expanded tensor only once."""
    given = {tensor.untyped_storage()._cdata for tensor in inputs.values()}
    storages = {
        (s := t.untyped_storage())._cdata: min(s.nbytes(), t.nbytes) for t in returned.values() if is_ordinary(t)
    }
    return sum(size for key, size in storages.items() if key not in given)
