"""State that a warm-up wrote and that no snapshot holds, such as what only a custom op can reach."""

import gc
from collections.abc import Iterable

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.runtime.parcels import is_plain


class Strays:
    """By storage, and weakly, so that what the call let go of is forgotten."""

    def __init__(self) -> None:
        self._written, self._made = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def written(self, tensors: Iterable[Tensor]) -> None:
        self._written.update((tensor.untyped_storage(), True) for tensor in filter(is_plain, tensors))

    def made(self, tensors: Iterable[Tensor]) -> None:
        self._made.update((tensor.untyped_storage(), True) for tensor in filter(is_plain, tensors))

    def beyond(self, held: Iterable[Tensor], results: Iterable[Tensor]) -> bool:
        """Whether it wrote to memory that outlives it, other than these and the results that it made."""
        known = {
            t.untyped_storage()._cdata for t in (*held, *(r for r in results if r.untyped_storage() in self._made))
        }
        if any(storage._cdata not in known for storage in self._written):
            gc.collect()  # a cycle may be all that keeps it
        return any(storage._cdata not in known for storage in self._written)
