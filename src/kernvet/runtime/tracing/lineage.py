"""What has flowed into each storage during one call."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.results import RAW_POINTER
from kernvet.runtime.parcels import raw_bytes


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
