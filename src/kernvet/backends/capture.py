"""How the stand-in for CUDA meets an emulated graph capture. And the padding of a batch."""

from typing import Any, Protocol

from torch import Tensor


class Listener(Protocol):
    @property
    def capturing(self) -> bool: ...

    def refuse(self, what: str) -> None:
        """Raises if a graph is being captured."""


listeners: list[Listener] = []


def is_capturing() -> bool:
    return bool(listeners) and listeners[-1].capturing


def synchronize(*args: Any, **kwargs: Any) -> None:
    if listeners:
        listeners[-1].refuse("makes the host wait for the device")


def padded(tensor: Tensor, rows: int, fill: float) -> Tensor:
    whole = tensor.new_full((rows, *tensor.shape[1:]), fill)
    whole[: len(tensor)] = tensor.detach()
    return whole
