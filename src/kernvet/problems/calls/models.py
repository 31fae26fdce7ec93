"""A caller's function or module as a model that can be built again and again, while the original stays as it is."""

import copy
import functools
from collections import deque
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.problems.state import digest, holdings, is_plain

COPIED = (nn.Module, Tensor, dict, list, tuple, set, deque, MethodType, functools.partial)  # the rest is shared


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
