"""Which axes of a call's tensors can take other lengths without making anything else in the call untrue."""

import math
from collections.abc import Collection, Iterable, Mapping

from torch import Tensor

from kernvet.numerics.formats import is_inexact
from kernvet.problems.calls.surroundings import Surroundings

LARGEST_AXIS_NUMBER = 4  # an integer up to this is taken for a `dim`, unless an axis has that very length
SAME_NUMBER = 1e-6  # relative: a scale may have been through float32
POWERS = (1, -1, 1 / 2, -1 / 2)  # a length goes into a scale in these ways


def free_lengths(tensors: Mapping[str, Tensor], remade: Collection[str], around: Surroundings) -> list[int]:
    """Axes of one length change together. `remade` are the tensors that can be made at any shape."""
    loose = [t for t in (*tensors.values(), *around.tensors) if not any(t is tensors[name] for name in remade)]
    if any(_may_index(tensor) for tensor in loose):
        return []
    taken = {length for tensor in (*loose, *around.weights) for length in tensor.shape}
    lengths = dict.fromkeys(length for name in remade for length in tensors[name].shape if length > 1)
    return [
        length
        for length in lengths
        if length not in taken
        and not any(_follows(number, length) for number in around.told)
        and not _spelled(around.mentioned, length, tensors.values())
    ]


def _may_index(tensor: Tensor) -> bool:
    """Indices, lengths and offsets speak of the axes of other tensors, and a reference need not notice a stale one."""
    return not is_inexact(tensor) and tensor.dtype.itemsize > 1


def _follows(number: float, length: int) -> bool:
    """As a count of elements, a stride, a count of tiles or a scale does."""
    if isinstance(number, int) and number > LARGEST_AXIS_NUMBER and not (number % length and length % number):
        return True
    return _is_power(number, length)


def _is_power(number: float, length: int) -> bool:
    powers = POWERS if isinstance(number, float) else POWERS[:1]
    return any(math.isclose(number, length**power, rel_tol=SAME_NUMBER) for power in powers)


def _spelled(numbers: Collection[float], length: int, tensors: Iterable[Tensor]) -> bool:
    totals = {tensor.numel() for tensor in tensors if length in tensor.shape}
    return any(number in totals or _is_power(number, length) for number in numbers)
