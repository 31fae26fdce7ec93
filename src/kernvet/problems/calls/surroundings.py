"""What a callable brings along beside its arguments: the tensors, modules and numbers that it holds or names."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.problems.state import holdings, is_plain
from kernvet.runtime.parcels import same_bytes

DEEPEST = 4  # wrappers and containers that are looked into


class Surroundings:
    def __init__(self, *values: Any) -> None:
        self.tensors: list[Tensor] = []  # outside any module
        self.modules: list[nn.Module] = []
        self.told: list[float] = []  # numbers that were handed to it
        self.mentioned: list[float] = []  # its literals, defaults and globals, such as the size of a tile
        for value in values:
            self._visit(value, self.told, 0)

    @property
    def weights(self) -> list[Tensor]:
        return [value for module in self.modules for _, _, value in holdings(module) if is_plain(value)]

    def _visit(self, value: Any, numbers: list[float], depth: int) -> None:
        if isinstance(value, int | float):
            numbers += [] if isinstance(value, bool) else [value]
        elif isinstance(value, Tensor):
            self.tensors += [value] if value.layout == torch.strided and not value.is_nested else []
        elif isinstance(value, nn.Module):
            self.modules.append(value)
            self.told += [held for _, _, held in holdings(value) if type(held) in (int, float)]
        elif depth < DEEPEST:
            for part in _handed(value) if numbers is self.told else ():
                self._visit(part, numbers, depth + 1)
            for part in _named(value) if isinstance(value, FunctionType) and numbers is self.told else ():
                self._visit(part, self.mentioned, depth + 1)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Put back what was written through a closure, where no copy could stand in."""
        registered = (tensor for module in self.modules for tensor in (*module.parameters(), *module.buffers()))
        saved = [(t, t.detach().clone()) for t in (*self.tensors, *registered) if is_plain(t)]
        try:
            yield
        finally:
            for tensor, before in saved:
                if tensor.shape == before.shape and not same_bytes(tensor, before):
                    with torch.inference_mode(tensor.is_inference()):
                        tensor.data.copy_(before)


def _handed(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not bound yet
                yield cell.cell_contents
    elif isinstance(value, Mapping | list | tuple):
        yield from value.values() if isinstance(value, Mapping) else value
    elif type(value).__module__ != "builtins" and not isinstance(value, type):
        yield from (part for part in getattr(value, "__dict__", {}).values() if not callable(part))
        yield from (part for part in getattr(value, "__dict__", {}).values() if isinstance(part, nn.Module))


def _named(function: FunctionType) -> Iterator[Any]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from code.co_consts
        yield from (function.__globals__[name] for name in code.co_names if name in function.__globals__)
