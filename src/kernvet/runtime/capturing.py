"""How the interpreter and the stand-in for CUDA meet an emulated graph capture. And the padding of a batch."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from torch import Tensor


class Listener(Protocol):
    @property
    def capturing(self) -> bool: ...

    def launch(self, run: Callable[[], None], arguments: Iterable[Any]) -> None:
        """Calls `run`, which makes the launch with the same addresses and scalars whenever it is called."""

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
