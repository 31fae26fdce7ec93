"""Operators that have kernels for an accelerator: the user's run on the CPU, and torch's own stop the call."""

import sys
import warnings
from typing import Any, NoReturn

import torch

from kernvet.runtime.stops import NotEmulated

from .devices import runs_users_code

DEVICE_KEYS = {"CUDA": "CPU", "PrivateUse1": "CPU", "AutogradCUDA": "AutogradCPU", "AutocastCUDA": "AutocastCPU"}
REGISTRARS = ("torch.library", "torch._library.", "torch._ops", "functools", __name__)


_libraries: list[torch.library.Library] = []  # a registration lasts as long as its library


def install() -> None:
    _prefer_accelerator_kernels()
    _libraries.append(torch.library.Library("_", "IMPL"))
    _libraries[0].fallback(_refuse, "CPU")


def _refuse(operator: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
    """Called for an operator with no kernel for the CPU. A custom one with no kernel at all is a mistake."""
    if operator.namespace == "aten" or torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CUDA"):
        raise NotEmulated(f"{operator.name()} has no kernel for the CPU")
    raise NotImplementedError(f"Could not run '{operator.name()}': no kernel is registered for it")


def _prefer_accelerator_kernels() -> None:
    """Register a custom operator's accelerator kernel for the CPU, ahead of any CPU fallback that it has."""
    register = torch.library.Library.impl
    taken: set[tuple[str, str, str]] = set()

    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        slot = (library.ns, _short_name(op_name), DEVICE_KEYS.get(key, key))
        if key in DEVICE_KEYS and _asked_by_user():
            taken.add(slot)
            with warnings.catch_warnings(action="ignore"):  # torch warns that the CPU fallback is overridden
                register(library, op_name, fn, DEVICE_KEYS[key], **options | {"allow_override": True})
        elif slot not in taken:
            register(library, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl  # type: ignore[method-assign,assignment]


def _short_name(operator: Any) -> str:
    return (operator if isinstance(operator, str) else operator.name()).rpartition("::")[2]


def _asked_by_user() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(REGISTRARS):
        frame = frame.f_back
    return runs_users_code(frame.f_globals)
