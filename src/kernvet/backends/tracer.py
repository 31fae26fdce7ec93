"""Follows calls op by op and launch by launch."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.backends import attempts, launches
from kernvet.backends.launches import Launch
from kernvet.backends.standin.streams import Order
from kernvet.core.protocol import Trace
from kernvet.core.result import RAW_POINTER
from kernvet.numerics.ops import bind, products, results_of, signature, tensors_in
from kernvet.numerics.shadow import Watcher
from kernvet.tensors.transport import custom_kernel, is_plain, raw_bytes
from kernvet.tensors.trees import leaves

MOVES = {"copy", "_to_copy", "clone", "cat", "stack", "constant_pad_nd", "repeat", "_unsafe_view", "lift_fresh_copy"}
REFILLS = {"fill", "zero", "copy"}


# What has flowed into each storage during one call.


class Source(Flag):
    NONE = 0
    INPUTS = auto()
    TORCH = auto()  # an op that computes, and does not just copy or fill
    LENT = auto()  # code outside torch was given it, and may have written the values that it already had
    KERNEL = auto()  # such code changed it
    ASIDE = auto()  # work on a side stream, where streams are emulated
    BAIT = auto()  # a tensor that only a search of the worker's memory finds


BY = Source.TORCH | Source.KERNEL


@dataclass
class Loan:
    """A storage in the hands of code outside torch."""

    bytes: Tensor
    checksum: tuple[int, ...]
    borrower: str


Mark = tuple[tuple[int, ...], bool]  # the checksum of data that no kernel made, and whether torch was seen to


class Lineages:
    def __init__(self) -> None:
        self._sources = WeakIdKeyDictionary()
        self._marks = WeakIdKeyDictionary()  # of what has met a kernel's work on the way into each storage
        self._offered: set[Mark] = set()
        self._changes = 0
        self._loans: dict[int, Loan] = {}
        self.writers: set[str] = set()  # the borrowers that changed something

    def begin(self, inputs: Iterable[Tensor], bait: Iterable[Tensor]) -> None:
        """Storages of earlier calls stay known, since an extension may write them, but have no sources."""
        self._loans, self.writers, self._offered = {}, set(), set()
        self._marks.clear()
        for storage in list(self._sources):
            self._sources[storage] = Source.NONE
        for tensor in inputs:
            self._sources[tensor.untyped_storage()] = Source.INPUTS
        for tensor in bait:
            self._sources[tensor.untyped_storage()] = Source.BAIT

    def of(self, tensors: Iterable[Tensor]) -> Source:
        found = Source.NONE
        for storage in (tensor.untyped_storage() for tensor in tensors):
            self._settle(storage)
            found |= self._sources.setdefault(storage, Source.NONE)
        return found

    def marks(self, tensors: Sequence[Tensor]) -> set[Mark]:
        """Those of an op's result, given its arguments."""
        sources = [self.of([tensor]) for tensor in tensors]
        if not any(Source.KERNEL in found for found in sources):
            return set()
        torchs = (t for t, found in zip(tensors, sources, strict=True) if found & BY == Source.TORCH)
        inherited = (self._marks.get(tensor.untyped_storage(), ()) for tensor in tensors)
        return {(_checksum(raw_bytes(tensor)), True) for tensor in torchs}.union(*inherited)

    def made_before(self, tensor: Tensor) -> str:
        """Who had made these very bytes before a kernel's work met them: "torch", "unseen", or nobody."""
        marks, checksum = self._marks.get(tensor.untyped_storage(), ()), _checksum(raw_bytes(tensor))
        return "torch" if (checksum, True) in marks else "unseen" if (checksum, False) in marks else ""

    def wrote(self, tensor: Tensor, sources: Source, *, whole: bool = False, marks: Iterable[Mark] = ()) -> None:
        """torch wrote it."""
        storage = tensor.untyped_storage()
        self._marks[storage] = {*marks, *(() if whole else self._marks.get(storage, ()))}
        self._sources[storage] = sources | (Source.NONE if whole else self._sources.get(storage, Source.NONE))
        if loan := self._loans.get(storage._cdata):
            loan.checksum = _checksum(loan.bytes)

    def lend(self, tensor: Tensor, borrower: str, *, surely: bool = True) -> None:
        storage = tensor.untyped_storage()
        self._settle(storage)
        self._sources[storage] = self._sources.get(storage, Source.NONE) | (Source.LENT if surely else Source.NONE)
        self._loans[storage._cdata] = Loan(data := raw_bytes(tensor), _checksum(data), borrower)
        if Source.KERNEL not in (sources := self._sources[storage]) and sources & (BY | Source.INPUTS) != Source.INPUTS:
            self._offered.add((self._loans[storage._cdata].checksum, Source.TORCH in sources))
        self._offered |= self._marks.get(storage, set())

    @contextmanager
    def lent(self, tensors: Sequence[Tensor], kernel: str, more: Source) -> Iterator[None]:
        """For one launch. Only one that changes nothing may have written what was there already."""
        for tensor in tensors:
            self.wrote(tensor, self.of([tensor]) | more)
            self.lend(tensor, kernel, surely=False)
        changes = self._changes
        try:
            yield
        finally:
            self.take_back()
        for tensor in tensors if self._changes == changes else ():
            self.wrote(tensor, Source.LENT)

    def lend_all(self, borrower: str) -> None:
        """To a function whose arguments cannot be seen."""
        for storage in list(self._sources):
            self.lend(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage), borrower, surely=False)

    def take_back(self) -> None:
        for loan in self._loans.values():
            self._settle(loan.bytes.untyped_storage())
        self._loans = {key: loan for key, loan in self._loans.items() if loan.borrower == RAW_POINTER}

    def _settle(self, storage: Any) -> None:
        if (loan := self._loans.get(storage._cdata)) and (now := _checksum(loan.bytes)) != loan.checksum:
            loan.checksum = now
            self._sources[storage] = self._sources.get(storage, Source.NONE) | Source.KERNEL
            self._marks[storage] = set(self._offered)
            self._changes += 1
            self.writers.add(loan.borrower)


def _checksum(data: Tensor) -> tuple[int, ...]:
    """Strided sums too, so that a permutation shows. While a graph is captured, nothing may be read."""
    if data.is_cuda and torch.cuda.is_current_stream_capturing():
        return ()
    words = data[: len(data) // 4 * 4].view(torch.int32)
    sums = [words.sum(), words[::2].sum(), words[1::3].sum(), words[: len(words) // 2].sum(), data[-3:].sum()]
    return tuple(torch.stack(sums).tolist())


def _storages(tensors: Iterable[Tensor]) -> set[Any]:
    return {tensor.untyped_storage() for tensor in tensors}


# The ops and launches that make those flows.


class Tracer(Watcher):
    """Only the calling thread's ops are seen, and every thread's Triton launches."""

    def __init__(self) -> None:
        super().__init__()
        self._lineages = Lineages()
        self.bait: list[Tensor] = []  # like the last call's outputs, with other values

    @contextmanager
    def call(self, inputs: Iterable[Tensor]) -> Iterator[None]:
        self._lineages.begin(filter(is_plain, inputs), self.bait)
        self._aside_at = -1  # how many waits there had been at the last work on a side stream
        self._computed = self._moved = 0.0
        self._kernels, self._entered, self._inside = Counter[str](), Counter[str](), list[str]()
        self._errors: dict[str, tuple[Exception, set[Any]]] = {}  # of kernels, with the storages that they were given
        self._given: dict[str, set[Any]] = {}  # the storages of each kernel's launches that held
        self._redone: set[str] = set()  # failed kernels whose data torch has computed with since
        self._on_host = False  # a kernel's result was read by Python, and may have shaped the output from there
        with self, launches.heard_by(self):
            yield

    def account(self, returned: Any) -> Trace:
        """Of the call that has just ended."""
        outputs = [leaf for _, leaf in leaves(returned, "") if is_plain(leaf)]
        self._lineages.take_back()
        sources, writers = self._lineages.of(outputs), self._lineages.writers
        for error in (error for name, (error, _) in self._errors.items() if name in self._redone):
            attempts.current().redone(error)
        self.bait = [output.detach().roll(1).contiguous() for output in outputs if output.dtype.itemsize > 1]
        return Trace(
            kernels=self._kernels + Counter({name: n for name, n in self._entered.items() if name in writers}),
            entered=[name for name in self._entered if name != RAW_POINTER],
            sources=[str(source.name) for source in sources],
            made_before=[self._lineages.made_before(output) for output in outputs],
            computed=self._computed,
            moved=self._moved,
            on_host=self._on_host,
            unjoined=Source.ASIDE in sources and self._aside_at == Order.waits,
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if kernel := custom_kernel(func, args, kwargs, launches.TORCHS):
            with self:
                return kernel()
        with launches.profiled(None):
            return self._op(func, args, kwargs or {})

    def _op(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = signature(func)
        if known.is_view:
            return func(*args, **kwargs)
        named = bind(func, args, kwargs)
        held = [] if known.by_layout else [tensor for tensor in tensors_in(named) if is_plain(tensor)]
        refilled = known.name in REFILLS and held and held[0].nbytes == held[0].untyped_storage().nbytes()
        read = held[1:] if refilled else held
        sources, marks = self._lineages.of(read), self._lineages.marks(read)
        returned = func(*args, **kwargs)
        results = [tensor for tensor in results_of(func, named, returned) if is_plain(tensor)]
        effort = products(func, named, results[0].numel()) if results else 0
        effort += sum(t.numel() for t in (*held, *results))
        if held and known.name not in MOVES | REFILLS:
            self._computed, sources = self._computed + effort, sources | Source.TORCH
            self._redone |= {name for name, (_, given) in self._errors.items() if given & _storages(read)}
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
        given = _storages(tensors)
        with _disable_current_modes(), self._lineages.lent(tensors, name, self._aside()):
            try:
                yield
            except Exception as error:
                self._errors[name] = error, given - self._given.get(name, set())
                raise
        # It takes the place of an earlier try of its own, of any that had its data, and of one whose handler it is in.
        self._errors = {
            other: (error, storages)
            for other, (error, storages) in self._errors.items()
            if other != name and not storages & given and error is not sys.exception()
        }
        self._given[name] = self._given.get(name, set()) | given
        self._kernels[name] += 1

    def enter(self, function: str) -> None:
        self._errors.clear()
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
