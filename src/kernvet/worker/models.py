"""The model that a worker runs: the candidate's, or the reference as a timing's baseline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernvet.backends.devices import Device
from kernvet.problems.formats import open_source
from kernvet.problems.model import Built, digest, ready
from kernvet.problems.source import Init, Source, constructor
from kernvet.tensors.state import read_flags, write_flags
from kernvet.tensors.trees import leaves
from kernvet.worker.imports import could_launch

CASTS = {"fp16": torch.float16, "bf16": torch.bfloat16}


def build(source: Source, device: Device, compiled: bool) -> Any:
    """The baseline, watched as a candidate's construction is: another history changes a speed by up to 1%."""
    built = Built(source.constructor(source.problem.seed), is_reference=True)
    model = ready(built.model, source.problem.mode, device.name)
    return torch.compile(model) if compiled else model


@contextmanager
def arithmetic(device: Device, precision: str | None) -> Iterator[None]:
    """Whoever may use 16 bits may use TF32. Autocast has no cache, which would keep the cast of a changing input."""
    with ExitStack() as stack:
        if precision and device.kind == "cuda":
            stack.callback(write_flags, read_flags())
            torch.set_float32_matmul_precision("high")  # the older flags, which the compiler still reads
            torch.backends.cudnn.allow_tf32 = True
        if precision in CASTS:
            stack.enter_context(torch.autocast(device.kind, CASTS[precision], cache_enabled=False))
        yield


class Builder:
    """auto_bench gives a candidate its own init arguments, and KernelBench the problem's. Both are offered."""

    def __init__(self, source: Source, path: str) -> None:
        problem, self._seed = source.problem, source.problem.seed
        self.candidate = source.candidate(path)
        self.inits: list[Init] = [source.init]
        if init := self.candidate.init:
            own = self._spelled(init)
            as_given = [open_source(replace(problem, overrides={}))] if problem.overrides else []
            source.activate()
            if own not in [self._spelled(other.init) for other in (source, *as_given)]:
                self.inits.insert(0, init)

    @property
    def has_kernels(self) -> bool:
        """Whether the file holds or imports anything that could launch one, at some size."""
        return could_launch(self.candidate.held)

    def _spelled(self, init: Init) -> list[tuple[str, str]]:
        found = leaves(init(self._seed), "")
        return [(path, digest(leaf) if isinstance(leaf, Tensor) else repr(leaf)) for path, leaf in found]

    def build(self, init: int) -> Built:
        return Built(self.constructor(init), is_reference=False)

    def constructor(self, init: int) -> Callable[[], Any]:
        return constructor(self.candidate.build, self.inits[init], self._seed)
