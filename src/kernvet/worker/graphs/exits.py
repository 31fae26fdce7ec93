"""The ways between device and host that are no aten op on a CPU."""

from typing import TYPE_CHECKING, Any

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernvet.numerics.shadow import hide_from_compiler
from kernvet.worker.graphs.sites import Site

if TYPE_CHECKING:
    from kernvet.worker.graphs.observer import Observer

READS = {"tolist", "__repr__", "__format__"}
LITERALS = {"tensor", "as_tensor", "asarray", "new_tensor"}
PLACES = (str, torch.device, Tensor)  # what a move can name its target by
UPLOAD = "copies from host to device, and waits for the copy"


class Exits(TorchFunctionMode):
    def __init__(self, observer: "Observer") -> None:
        super().__init__()
        self.observer, self.places = observer, observer.places

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("cpu", "to", "type_as"):
            return self._moved(name, func(*args, **kwargs), args, kwargs)
        self._leaves(name, args)
        # Given the number of classes, one_hot checks its values only on a CPU.
        self.observer.checks_on_cpu_only = name == "one_hot" and kwargs.get("num_classes", [*args, -1, -1][1]) != -1
        returned = func(*args, **kwargs)
        if isinstance(returned, Tensor) and (name in LITERALS or kwargs.get("device") is not None):
            self._made(name, returned, args, kwargs)
        return returned

    def _leaves(self, name: str, args: tuple[Any, ...]) -> None:
        observer = self.observer
        if name in READS:
            observer.read([args[0]])
        elif name in ("__getitem__", "__setitem__") and _is_listed(args[1]) and self.places.on_device(args[0]):
            observer.refuse(f"indexes with a list, and so {UPLOAD}")

    def _moved(self, name: str, moved: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        """Here a move returns the tensor itself. On a GPU it is a copy, which later writes do not reach."""
        was, now = self.places.on_device(args[0]), name != "cpu" and Site.current().names_device()
        if was is False and now is None and any(isinstance(to, PLACES) for to in (*args[1:], *kwargs.values())):
            self.places.forget(moved)
        if now is None or was is None or was == now:
            return moved
        if not (kwargs.get("non_blocking") or any(arg is True for arg in args)):
            self.observer.refuse(UPLOAD if now else "copies from device to host, and waits for the copy")
        copy = moved.clone() if moved is args[0] else moved
        self.places.put([copy], on_device=now or self.observer.capturing)
        return copy

    def _made(self, name: str, made: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        data = args[name == "new_tensor" :][:1] or tuple(kwargs.values())
        if name in LITERALS and any(isinstance(value, Tensor) for value in data):
            return
        if kwargs.get("device") is not None:
            on_device = Site.current().names_device()
        elif name == "new_tensor":
            on_device = self.places.on_device(args[0])
        else:
            on_device = False if torch.utils._device.CURRENT_DEVICE is None else None
        if on_device and name in LITERALS and made.numel():
            self.observer.refuse(UPLOAD)
        if on_device is not None:
            self.places.put([made], on_device=on_device)


def _is_listed(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(part, list) and part and all(isinstance(at, int) for at in part) for part in parts)


hide_from_compiler(Exits.__torch_function__)
