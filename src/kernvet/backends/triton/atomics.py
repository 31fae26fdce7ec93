"""The atomics of a batch. While nothing reads what they find or leave, they can wait, and then be made in order."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kernvet.backends import meter
from kernvet.backends.triton import formats, memory
from kernvet.backends.triton.device import Handover, TooWide, device
from kernvet.backends.triton.values import Handle, Shape

MAX_DEFERRED = 2**22  # lanes of one chunk, at about 14 bytes each


@dataclass
class Updates:
    operation: Any
    buffer: memory.Buffer
    window: np.ndarray
    places: np.ndarray
    values: np.ndarray
    programs: np.ndarray


class _Unknown(Handle):
    """What an atomic that has not been made yet found."""

    def __init__(self, dtype: Any, shape: Shape) -> None:
        self.dtype, self.shape = dtype, shape

    def __getattr__(self, name: str) -> NoReturn:
        raise Handover


def defer(pointers: Handle, mask: Handle | None, operation: Any, values: Handle) -> Handle:
    batch, dtype, device.stored = device.batch, pointers.dtype.element_ty, None
    reach = memory.locate(pointers, mask)
    if reach is None or not isinstance(operation, np.ufunc) or dtype.name in formats.ENCODED:
        raise Handover
    device.float_atomics |= dtype.is_floating() and device.grid != (1, 1, 1)
    rounds = np.ones(batch.width, np.int64)
    if reach.buffer is not None:
        places, programs = reach.active(reach.places), reach.programs()
        batch.ledger.updating(reach.buffer, reach.window, places)
        batch.updates.append(
            Updates(operation, reach.buffer, reach.window, places, reach.active(values.lanes), programs)
        )
        batch.deferred += places.size
        _count_rounds(rounds, places, np.searchsorted(batch.numbers, programs), reach.window.size)
    if batch.deferred > MAX_DEFERRED:
        raise TooWide(2 * device.room) if batch.width > 1 else Handover
    each = meter.ATOMIC_ELEMENT + (meter.CONVERTED_ELEMENT if dtype.is_fp16() else 0)
    batch.charge(rounds * meter.QUICK_OP + reach.counts * each)
    return _Unknown(dtype, pointers.shape)


def _count_rounds(rounds: np.ndarray, places: np.ndarray, positions: np.ndarray, size: int) -> None:
    """For each program, the most of its lanes that meet at one element."""
    keys = positions * size + places
    if np.count_nonzero(keys[1:] <= keys[:-1]):
        distinct, counts = np.unique(keys, return_counts=True)
        np.maximum.at(rounds, distinct // size, counts)


def apply(updates: list[Updates]) -> None:
    """Program after program, and in each as they came. All or none."""
    groups: dict[tuple[int, Any, np.dtype, int], list[Updates]] = {}
    for update in updates:
        window = update.window
        groups.setdefault((update.buffer.start, update.operation, window.dtype, window.size), []).append(update)
    if len(groups) > len({start for start, *_ in groups}):
        raise Handover
    for group in groups.values():
        order = np.argsort(np.concatenate([update.programs for update in group]), kind="stable")
        places = np.concatenate([update.places for update in group])[order]
        group[0].operation.at(group[0].window, places, np.concatenate([update.values for update in group])[order])
