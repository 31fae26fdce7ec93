"""Keeps cases and their envelopes for the next candidate, within a bound on their bytes."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import OutOfMemoryError

from kernvet.oracle.cases import Cases
from kernvet.oracle.staged import Staged, Unusable

KEPT_BYTES = 2**31
BYTES_AN_ELEMENT = 128  # that a case and its envelopes hold, for each element of its inputs and outputs
SHARED_BYTES_AN_ELEMENT = 16  # where it has only its inputs to itself, and for a model's weights
LEAST_BYTES = 2**19
IN_USE = 4  # the latest: a case, the one before it, and the problem at the sizes of each

Kept = TypeVar("Kept", Cases, Staged)


class Keep:
    def __init__(self) -> None:
        self._held: OrderedDict[str, tuple[Any, int, str]] = OrderedDict()
        self._bytes = 0

    def get(self, problem: str, key: str, make: Callable[[], Kept]) -> Kept:
        """That a case is unusable is kept too."""
        if key not in self._held:
            while self._bytes > KEPT_BYTES:
                self._bytes -= self._held.pop(self._least_useful(problem))[1]
            try:
                made = make()
                self._held[key] = made, LEAST_BYTES + _bytes(made), problem
            except Unusable as unusable:
                if isinstance(unusable.__context__, OutOfMemoryError):  # the next candidate may leave more
                    raise unusable.__context__ from None
                self._held[key] = str(unusable), 0, problem
            self._bytes += self._held[key][1]
        self._held.move_to_end(key)
        if isinstance(found := self._held[key][0], str):
            raise Unusable(found)
        return found

    def _least_useful(self, problem: str) -> str:
        """Candidates ask for a problem's cases in one order, so its oldest is the one that is needed next."""
        keys = list(self._held)
        others = (key for key in keys if self._held[key][2] != problem)
        return next(others, keys[max(0, len(keys) - 1 - IN_USE)])


def _bytes(kept: Cases | Staged) -> int:
    if isinstance(kept, Cases):
        tensors = [*kept.reference.weights, *kept.reference.draw(0).tensors.values()]
        return SHARED_BYTES_AN_ELEMENT * sum(tensor.numel() for tensor in tensors)
    inputs = sum(tensor.numel() for call in (*kept.before, *kept.calls) for tensor in call.tensors.values())
    if kept.made.grounds.first and kept.runner is kept.made.grounds.first.runner:
        return SHARED_BYTES_AN_ELEMENT * inputs
    return BYTES_AN_ELEMENT * (inputs + sum(tensor.numel() for tensor in kept.made.own.tensors.values()))
