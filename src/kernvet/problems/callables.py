"""A caller's function or module as a model that can be built again and again, while the original stays as it is."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.problems.model import digest, holdings, is_plain
from kernvet.tensors.transport import same_bytes

DEEPEST = 4  # wrappers and containers that are looked into
COPIED = (nn.Module, Tensor, dict, list, tuple, set, deque, MethodType, functools.partial)  # the rest is shared


# What a callable brings along beside its arguments: the tensors, modules and numbers that it holds or names.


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
                with suppress(torch.AcceleratorError), torch.inference_mode(tensor.is_inference()):  # the report has it
                    if tensor.shape == before.shape and not same_bytes(tensor, before):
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


# A function or a module as a model.


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        vars(self)["forward"] = function


def module_of(called: Any) -> nn.Module | None:
    owner = called.__self__ if isinstance(called, MethodType) else called
    return owner if isinstance(owner, nn.Module) else None


def model_of(called: Any) -> nn.Module:
    module = module_of(called)
    model = _Function(called) if module is None else copy.deepcopy(module, _memo(module))
    if module is not None and isinstance(called, MethodType) and called.__name__ != "forward":
        model = _with_forward(model, called)
    vars(model)["train"] = lambda mode=True: model  # each of its parts keeps the mode that the caller gave it
    return model


def _with_forward(model: nn.Module, method: MethodType) -> nn.Module:
    """Another method may itself call `forward`, so that cannot be replaced."""
    wrapper = _Function(MethodType(method.__func__, model))
    wrapper.add_module("module", model)
    return wrapper


def _memo(module: nn.Module) -> dict[int, Any]:
    """`deepcopy` refuses a tensor that has a history, and the locks that a compiled kernel holds."""
    memo: dict[int, Any] = {}
    for part in (part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)):
        for value in (*vars(part).values(), *part._parameters.values(), *part._buffers.values()):
            if isinstance(value, Tensor) and type(value) in (Tensor, nn.Parameter) and is_plain(value):
                memo.setdefault(id(value), _copied(value))
            elif callable(value) and not isinstance(value, COPIED):
                memo[id(value)] = value
    return memo


def _copied(tensor: Tensor) -> Tensor:
    values = torch.empty_like(tensor, requires_grad=False).copy_(tensor.detach())
    if isinstance(tensor, nn.Parameter):
        values = nn.Parameter(values, tensor.requires_grad)
    vars(values).update(vars(tensor))
    return values


def _digests(called: Any) -> dict[str, str]:
    held = holdings(module) if (module := module_of(called)) is not None else ()
    return {name: digest(value) for name, _, value in held if is_plain(value)}


def differing_weights(kernel: Any, reference: Any) -> list[str]:
    theirs = _digests(kernel)
    return [name for name, ours in _digests(reference).items() if theirs.get(name, ours) != ours]


def can_be_reweighted(kernel: Any, reference: Any) -> bool:
    """Only twins: what a constructor made of a weight, or a closure holds of it, would not follow a new value."""
    modules = [module_of(called) for called in (kernel, reference)]
    parts = [part for module in modules if module is not None for part in module.modules()]
    closures = any(isinstance(value, FunctionType) and value.__closure__ for p in parts for value in vars(p).values())
    return None not in modules and not closures and _digests(kernel) == _digests(reference)
