"""The output buffers in a task's data: tensors that `generate_input` allocates, and never writes.

They are no inputs. Each call allocates its own, so a worker poisons and guards them as it does any new tensor.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.backends.standin.devices import setting
from kernvet.numerics.ops import bind, results_of, signature
from kernvet.numerics.shadow import ByStorage, Watcher, whole_storage


class Blank:
    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.strides, self.dtype = tuple(tensor.shape), tensor.stride(), tensor.dtype

    def allocate(self, device: Any) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


class Writes(Watcher):
    """New memory is zeroed, so that a draw repeats, and so that a write shows which no op made."""

    def __init__(self) -> None:
        super().__init__()
        self._unwritten = ByStorage()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known = func(*args, **(kwargs or {})), signature(func)
        results = [] if known.is_view else results_of(func, bind(func, args, kwargs), returned)
        for storage in (result.untyped_storage() for result in results if result.layout == torch.strided):
            self._unwritten[storage] = known.is_empty
            if known.is_empty and not returned.is_meta:
                with _disable_current_modes():
                    whole_storage(returned, torch.uint8).zero_()
        return returned

    def is_blank(self, value: Any) -> bool:
        if type(value) is not Tensor or value.layout != torch.strided:
            return False
        with _disable_current_modes():
            unwritten = self._unwritten.get(value.untyped_storage(), False)
            return unwritten and (value.is_meta or not whole_storage(value, torch.uint8).any())


def found_in(generate: Callable[[], Any]) -> Any:
    """The data, with a Blank for each of its items that is one."""
    with Writes() as writes:
        data = generate()
    if type(data) not in (tuple, list):
        return data
    return type(data)(Blank(item) if writes.is_blank(item) else item for item in data)


def allocated(data: Any) -> Any:
    if type(data) not in (tuple, list):
        return data
    device = next((item.device for item in data if isinstance(item, Tensor)), setting.target)
    return type(data)([item.allocate(device) if isinstance(item, Blank) else item for item in data])
