"""Follows calls op by op and launch by launch."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.numerics.effort import products
from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import Watcher
from kernvet.results import RAW_POINTER
from kernvet.runtime import blame
from kernvet.runtime.channel import Message
from kernvet.runtime.parcels import backend_of, is_plain
from kernvet.runtime.standin.streams import Order
from kernvet.runtime.tracing import launches
from kernvet.runtime.tracing.lineage import Lineages, Source
from kernvet.runtime.tracing.tritons import Launch
from kernvet.runtime.trees import leaves

MOVES = {"copy", "_to_copy", "clone", "cat", "stack", "constant_pad_nd", "repeat", "_unsafe_view", "lift_fresh_copy"}
REFILLS = {"fill", "zero", "copy"}


class Tracer(Watcher):
    """Only the calling thread's ops are seen, and every thread's Triton launches."""

    def __init__(self, path: str = "") -> None:
        super().__init__()
        self._path, self._lineages = path, Lineages()
        self.bait: list[Tensor] = []  # like the last call's outputs, with other values

    @contextmanager
    def call(self, inputs: Iterable[Tensor]) -> Iterator[None]:
        self._lineages.begin(filter(is_plain, inputs), self.bait)
        self._aside_at = -1  # how many waits there had been at the last work on a side stream
        self._computed = self._moved = 0.0
        self._kernels, self._entered, self._inside = Counter[str](), Counter[str](), list[str]()
        self._errors: dict[str, Exception] = {}
        self._on_host = False  # a kernel's result was read by Python, and may have shaped the output from there
        with self, launches.heard_by(self):
            yield

    def account(self, returned: Any) -> Message:
        """Of the call that has just ended."""
        outputs = [leaf for _, leaf in leaves(returned, "") if is_plain(leaf)]
        self._lineages.take_back()
        sources, writers = self._lineages.of(outputs), self._lineages.writers
        swallowed = [(name, error) for name, error in self._errors.items() if blame.caught_by_user(error, self._path)]
        self.bait = [output.detach().roll(1).contiguous() for output in outputs if output.dtype.itemsize > 1]
        return {
            "unjoined": Source.ASIDE in sources and self._aside_at == Order.waits,
            "kernels": self._kernels + Counter({name: n for name, n in self._entered.items() if name in writers}),
            "entered": [name for name in self._entered if name != RAW_POINTER],
            "on_host": self._on_host,
            "computed": self._computed,
            "moved": self._moved,
            "sources": [source.name for source in sources],
            "swallowed": [f"{name} raised {blame.summary(error, self._path)}" for name, error in swallowed[:1]],
            "made_before": [self._lineages.made_before(output) for output in outputs],
        }

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func.namespace not in launches.TORCHS and (backend := backend_of([*args, *(kwargs or {}).values()])):
            with self:
                return func.redispatch(torch._C.DispatchKeySet(backend), *args, **(kwargs or {}))
        with launches.profiled(None):
            return self._op(func, args, kwargs or {})

    def _op(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = signature(func)
        if known.is_view:
            return func(*args, **kwargs)
        named, shape_only = bind(func, args, kwargs), known.name.endswith("_like") or known.name.startswith("new_")
        held = [] if shape_only else [tensor for tensor in tensors_in(list(named.values())) if is_plain(tensor)]
        refilled = known.name in REFILLS and held and held[0].nbytes == held[0].untyped_storage().nbytes()
        read = held[1:] if refilled else held
        sources, marks = self._lineages.of(read), self._lineages.marks(read)
        returned = func(*args, **kwargs)
        results = [tensor for tensor in results_of(func, named, returned) if is_plain(tensor)]
        effort = sum(t.numel() for t in (*held, *results)) + (
            products(func, named, results[0].numel()) if results else 0
        )
        if held and known.name not in MOVES | REFILLS:
            self._computed, sources = self._computed + effort, sources | Source.TORCH
        elif held:
            self._moved += effort
        self._on_host |= not results and Source.KERNEL in sources
        for result in results:
            self._lineages.wrote(result, sources | self._aside(), whole=bool(refilled), marks=marks)
            if self._inside:
                self._lineages.lend(result, self._inside[-1], surely=False)
        return returned

    def _aside(self) -> Source:
        self._aside_at = Order.waits if Order.depth else self._aside_at
        return Source.ASIDE if Order.depth else Source.NONE

    @contextmanager
    def triton(self, launch: Launch) -> Iterator[None]:
        name, tensors = launch.name, list(filter(is_plain, launch.tensors))
        with _disable_current_modes(), self._lineages.lent(tensors, name, self._aside()):
            try:
                yield
            except Exception as error:
                self._errors[name] = error
                raise
        self._errors.pop(name, None)  # as when it is tried again with a smaller block
        self._kernels[name] += 1

    def enter(self, function: str) -> None:
        self._entered[function] += 1
        self._inside.append(function)
        with _disable_current_modes():
            self._lineages.lend_all(function)

    def leave(self) -> None:
        with _disable_current_modes():
            self._lineages.take_back()
            del self._inside[-1:]
            if self._inside:
                self._lineages.lend_all(self._inside[-1])

    def pointer(self, tensor: Any, by: str) -> None:
        if tensor is not launches.ANY and not is_plain(tensor):
            return
        self._entered[RAW_POINTER] = 1
        with _disable_current_modes():
            if tensor is launches.ANY:
                self._lineages.lend_all(RAW_POINTER)
            else:
                self._on_host |= Source.KERNEL in self._lineages.of([tensor])
                self._lineages.lend(tensor, RAW_POINTER)
