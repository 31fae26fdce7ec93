"""Whether a call's results are its own: apart from its inputs, and safe from later calls."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from kernvet.runtime.parcels import is_plain, same_bytes
from kernvet.runtime.trees import leaves


def _tensors(returned: Any, root: str) -> dict[str, Tensor]:
    return {path: leaf.detach() for path, leaf in leaves(returned, root) if is_plain(leaf) and leaf.numel()}


def aliases(returned: Any, root: str, inputs: Mapping[str, Tensor]) -> dict[str, str]:
    """For each output that shares memory with an input, that input; or the earlier output that starts where it does."""
    owners = {tensor.untyped_storage().data_ptr(): key for key, tensor in inputs.items() if tensor.numel()}
    starts: dict[int, str] = {}
    found = {
        path: owners.get(tensor.untyped_storage().data_ptr()) or starts.setdefault(tensor.data_ptr(), path)
        for path, tensor in _tensors(returned, root).items()
    }
    return {path: other for path, other in found.items() if other != path}


class Kept:
    """The results of earlier calls, held as a caller would hold them."""

    def __init__(self) -> None:
        self._held: list[tuple[str, Tensor, Tensor]] = []

    def add(self, returned: Any, root: str) -> None:
        self._held += [(path, tensor, tensor.clone()) for path, tensor in _tensors(returned, root).items()]

    def changed(self) -> list[str]:
        return [path for path, tensor, copy in self._held if not same_bytes(copy, tensor)]
