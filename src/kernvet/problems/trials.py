"""Runs of a call's reference that show what its arguments are to it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernvet.core.aborts import Abort
from kernvet.numerics.formats import as_real, is_inexact
from kernvet.numerics.ops import signature, tensors_in
from kernvet.numerics.shadow import Exits, Watcher, run_alone
from kernvet.problems.callables import model_of
from kernvet.tensors.state import seed_all
from kernvet.tensors.transport import duplicate, same_bytes
from kernvet.tensors.trees import Arguments, Outputs

UNLIKE_ROUNDING = 0.05  # of an output's largest element


class _Reads(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if not signature(func).is_view:
            self.note([*args, *(kwargs or {}).values()])
        return run_alone(func, args, kwargs)

    def note(self, values: Any) -> None:
        self.storages |= {t.untyped_storage()._cdata for t in tensors_in(values) if t.layout == torch.strided}


@dataclass(frozen=True)
class Run:
    results: dict[str, Tensor]  # what it returned, and under their own names the arguments that it wrote
    read: frozenset[str]
    written: frozenset[str]


class Trials:
    def __init__(self, reference: Any, given: Arguments, device: str) -> None:
        self._reference, self._given, self._device = reference, given, device

    @cached_property
    def first(self) -> Run | None:
        """None if the reference raises. The oracle will say where."""
        return self._run({})

    def _run(self, changed: Mapping[str, Tensor]) -> Run | None:
        before = duplicate(self._given.tensors, self._device)
        for name, values in changed.items():
            before[name].detach().copy_(values)
        tensors, reads = duplicate(before), _Reads()
        versions = {name: tensor._version for name, tensor in tensors.items()}
        args, kwargs = Arguments(self._given.frame, tensors).build()
        with suppress(Exception, Abort), torch.no_grad():
            model = model_of(self._reference)
            seed_all(0)
            with Exits(lambda tensor, _: reads.note(tensor)), reads:
                returned = model(*args, **kwargs)
            written = {n: t for n, t in tensors.items() if t._version != versions[n] or not same_bytes(t, before[n])}
            read = (name for name, tensor in tensors.items() if tensor.untyped_storage()._cdata in reads.storages)
            return Run(Outputs.of({"output": returned} | written).tensors, frozenset(read), frozenset(written))
        return None

    def without_answers(self) -> dict[str, Tensor]:
        """Other values for the arguments into which a kernel writes what they hold already, as after a warm-up.

        Only bytes show such a write. So each gets what the kernel writes there on other floats, if nothing reads that.
        """
        first, tensors = self.first, {name: t.detach() for name, t in self._given.tensors.items() if all(t.stride())}
        if not first or not (untouched := tensors.keys() - first.read - first.written):
            return {}
        others = tensors | rolled(tensors)
        if not (again := self._run(others)):
            return {}
        left = {name: again.results[name].cpu() for name in untouched & again.written}
        found = {name: torch.where(t == others[name], tensors[name], t) for name, t in left.items()}
        results = last.results if found and (last := self._run(found)) else {}
        answers = first.results | {name: tensors[name] for name in found}
        return found if all(n in results and same_bytes(t.cpu(), results[n].cpu()) for n, t in answers.items()) else {}

    def is_only_written(self, name: str) -> bool:
        """Whether nothing that the reference leaves turns on what that argument held."""
        tensor = self._given.tensors[name].detach()
        if not self.first or name not in self.first.written or not all(tensor.stride()):
            return False
        other = ~tensor if tensor.dtype == torch.bool else (as_real(tensor).nan_to_num(0, 0, 0) == 1) + 1.0
        again = self._run({name: other.amax(-1) if tensor.is_complex() else other})
        return again is not None and all(
            n in again.results and same_bytes(t, again.results[n]) for n, t in self.first.results.items()
        )

    def commutes(self, length: int) -> bool:
        """Whether the results follow when every axis of that length is rotated, as they do if no index speaks of it."""
        moved = {name: _rotated(t.detach(), length) for name, t in self._given.tensors.items() if length in t.shape}
        if not self.first or not all(all(self._given.tensors[name].stride()) for name in moved):
            return False
        again = self._run(moved)
        return again is not None and all(
            _is_near(_rotated(t, length), again.results.get(n)) for n, t in self.first.results.items()
        )


def rolled(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The floats among them, each rotated by another step, so that none is what a kernel makes of the others."""
    floats = ((name, t.detach().flatten(), t.shape) for name, t in tensors.items() if is_inexact(t) and all(t.stride()))
    return {name: torch.cat([t[at:], t[:at]]).view(shape) for at, (name, t, shape) in enumerate(floats, 1)}


def _rotated(tensor: Tensor, length: int) -> Tensor:
    for axis in (axis for axis, size in enumerate(tensor.shape) if size == length):
        tensor = torch.cat([tensor.narrow(axis, length - 1, 1), tensor.narrow(axis, 0, length - 1)], axis)
    return tensor


def _is_near(expected: Tensor, actual: Tensor | None) -> bool:
    if actual is None or expected.shape != actual.shape:
        return False
    if not (is_inexact(expected) and expected.numel()):
        return same_bytes(expected, actual)
    first, second = (as_real(tensor).nan_to_num(0, 0, 0) for tensor in (expected, actual))
    return bool((first - second).abs().max() <= UNLIKE_ROUNDING * first.abs().median().maximum(first.abs().mean()))
