"""A launch on blank memory: runs a few of its programs, and notes what they wrote from values that are known."""

import math
import mmap
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends.blanks import Blanks, Content, Storage
from kernvet.backends.meter import LAUNCH, TICKS_PER_UNIT, Meter
from kernvet.backends.samples import AGAIN, FIRST_WORK, chosen, work_left
from kernvet.backends.triton.device import device
from kernvet.backends.triton.errors import forget
from kernvet.backends.triton.memory import Buffer
from kernvet.backends.triton.regions import buffers_in
from kernvet.backends.triton.scheduler import execute, execute_in_batches
from kernvet.core.aborts import Abort, Deadlock, OverBudget

MOST_PAGES = 2**16  # that one launch may touch: a column has a page for each element


@dataclass
class _Witness:
    """Is told of each access of one program."""

    held: dict[Buffer, Storage]
    pages: int = 0
    is_known: bool = True  # all that it has loaded, but for the inputs' values
    is_misled: bool = False  # it has loaded integers that are not the true ones, and those may be addresses
    strayed: bool = False  # it has written to a tensor that is no argument
    stores: list[tuple[Buffer, np.ndarray, int]] = field(default_factory=list)  # addresses, and their width

    def entering(self, kind: str, addresses: np.ndarray, span: tuple[int, int], width: int) -> None:
        buffer = next((b for b in self.held if b.start <= span[0] and span[1] + width <= b.end), None)
        if buffer is None:
            self.is_known, self.is_misled = False, True
            self.strayed |= kind in ("store", "atomic")
            return
        storage, addresses = self.held[buffer], addresses.reshape(-1)
        if kind in ("store", "atomic") or storage.period is not None:
            self.pages += min(addresses.size, (span[1] - span[0]) // mmap.PAGESIZE + 1)
            if self.pages > MOST_PAGES:
                raise OverBudget(math.inf)
        if kind != "store":
            self._load(buffer, storage, addresses, width, is_plain=kind == "load")
        if kind in ("store", "atomic"):
            self.stores.append((buffer, addresses, width))
            storage.content = Content.UNKNOWN

    def _load(self, buffer: Buffer, storage: Storage, addresses: np.ndarray, width: int, is_plain: bool) -> None:
        self.is_known &= is_plain and storage.content in (Content.OWN, Content.MADE)
        self.is_misled |= storage.is_integer and not storage.is_true
        if storage.period is not None and storage.is_true:
            places = (addresses - buffer.start)[:, None] + np.arange(width)
            buffer.window(np.dtype(np.uint8))[places] = storage.period[places % storage.period.size]

    def writing(self, window: np.ndarray, offsets: np.ndarray, values: np.ndarray) -> None:
        pass

    def keep(self) -> None:
        """Once the program has ended."""
        for buffer, addresses, width in self.stores:
            places = ((addresses - buffer.start)[:, None] + np.arange(width)).reshape(-1)
            self.held[buffer].written.append((places, buffer.window(np.dtype(np.uint8))[places]))


def execute_some(kernel: Any, values: dict[str, Any], sizes: tuple[int, ...], meter: Meter, blanks: Blanks) -> None:
    tally, programs = blanks.tally, math.prod(max(size, 0) for size in sizes)
    held = {buffer: blanks.at(buffer.start) for buffer in buffers_in(values)}
    tally.launches, tally.programs = tally.launches + 1, tally.programs + programs
    if not programs:
        return
    for storage in held.values():
        storage.written = []
    some = chosen(sizes)[: AGAIN if (key := (kernel, sizes, _numbers(values))) in tally.seen else None]
    work, most = _sample(kernel, values, sizes, some, meter.target, held, blanks)
    tally.projected += tally.seen.setdefault(key, work)
    _bound_stores(kernel, values, sizes, meter.target, held, most)
    for storage in held.values():  # a program that was not run may have written it
        storage.content = Content.OWN if storage.content is Content.OWN and most is not None else Content.UNKNOWN
    blanks.launched()


def _numbers(values: dict[str, Any]) -> str:
    """But for where its tensors lie."""
    scalars = (value for value in values.values() if not (isinstance(value, tl.tensor) and value.dtype.is_ptr()))
    return repr([value.handle.lanes.tobytes() if isinstance(value, tl.tensor) else value for value in scalars])


def _sample(
    kernel: Any,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    some: list[int],
    target: str | None,
    held: dict[Buffer, Storage],
    blanks: Blanks,
) -> tuple[float, Counter[Buffer] | None]:
    """The work of the whole launch, and the most bytes that a program stored to each buffer, if that can be told."""
    tally, costs, programs = blanks.tally, list[float](), math.prod(sizes)
    most, pages, is_misled = Counter[Buffer](), 0, False
    for program in some:
        if (limit := work_left(costs, tally.spent)) <= 0:
            break
        meter, witness = Meter(limit, target=target), _Witness(held, pages)
        try:
            execute(kernel, values, sizes, meter, programs=[program], watch=witness)
        except (OverBudget, Deadlock) as stop:  # it may wait for a program that is not run
            forget(stop)
            if not costs:
                return math.inf, None
            break
        except (Abort, Exception):
            blanks.misled |= witness.is_misled
            raise
        finally:
            tally.spent += meter.work
            blanks.misled |= witness.strayed
        is_misled |= witness.is_misled
        if witness.is_known:
            witness.keep()
        stored = Counter[Buffer]()
        for buffer, addresses, width in witness.stores:
            stored[buffer] += addresses.size * width
        tally.sampled, most, pages = tally.sampled + 1, most | stored, witness.pages
        costs.append(meter.work - LAUNCH / TICKS_PER_UNIT)
    return (programs * sum(costs) / len(costs), None if is_misled else most) if costs else (math.inf, None)


def _bound_stores(
    kernel: Any,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    target: str | None,
    held: dict[Buffer, Storage],
    most: Counter[Buffer] | None,
) -> None:
    """If no branch or loop turns on which program it is, each makes the same stores, with the same lanes."""
    programs, lanes = math.prod(sizes), None
    fresh = [buffer for buffer, storage in held.items() if storage.writable < buffer.end - buffer.start]
    if most is not None and any(0 < most[buffer] * programs < buffer.end - buffer.start for buffer in fresh):
        lanes = _stores_of_each(kernel, values, sizes, Meter(FIRST_WORK, target=target))
    for storage in {id(storage): storage for storage in held.values()}.values():
        own = [buffer for buffer in held if held[buffer] is storage]
        storage.writable += math.inf if lanes is None else programs * sum(lanes[buffer] for buffer in own)


def _stores_of_each(
    kernel: Any, values: dict[str, Any], sizes: tuple[int, ...], meter: Meter
) -> Counter[Buffer] | None:
    """In bytes, masked lanes included. The first and last programs differ on every axis that has more than one."""
    device.stored = stored = Counter[Buffer]()
    try:
        ended = execute_in_batches(kernel, values, sizes, meter, programs=sorted({0, math.prod(sizes) - 1}))
        return stored if ended and device.stored is stored else None
    finally:
        device.stored = None
