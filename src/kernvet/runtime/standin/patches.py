"""What is changed in torch itself: methods that name a device, and modules that answer users' code differently."""

import functools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.utils._device

from kernvet.runtime.stops import NotEmulated

from . import cuda, hooks
from .devices import real_or_index, runs_users_code, setting

CUDA_VERSION = "12.8"  # what torch 2.11 is built with; code reads `torch.version.cuda` to tell NVIDIA from the rest
GO_BETWEENS = ("torch.cuda", "torch.nn.", "torch.utils._device", __package__)  # they only act for their caller


def install() -> None:
    for name in setting.absent:
        _add_methods(name)
    _redirect_default_device()
    if setting.emulated:
        _emulate_cuda()
    elif setting.target != "cuda":
        _disguise(torch.cuda, lambda: vars(getattr(torch, setting.shown)))


def _add_methods(name: str) -> None:
    setattr(torch.Tensor, name, _move_tensor)
    if name != "cuda":
        setattr(torch.nn.Module, name, _move_module)
        setattr(torch.Tensor, f"is_{name}", False)


def _move_tensor(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    if setting.emulated or device is None:
        device = setting.target
    return tensor.to(real_or_index(device), non_blocking=non_blocking, **options)


def _move_module(module: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    return module._apply(lambda tensor: _move_tensor(tensor, device))


def _redirect_default_device() -> None:
    """`set_default_device` and `with torch.device(...)` both make a DeviceContext."""
    context: Any = torch.utils._device.DeviceContext
    construct = context.__init__
    context.__init__ = lambda self, device: construct(self, real_or_index(device))


def _emulate_cuda() -> None:
    tensor: Any = torch.Tensor
    tensor.pin_memory = lambda self, device=None: self
    tensor.record_stream = lambda self, stream: None
    torch.cuda._lazy_init = functools.partial(_guard_driver, torch.cuda._lazy_init)
    api = {name: value for name, value in vars(cuda).items() if not name.startswith("__")}
    api |= {name: getattr(cuda, name) for name in vars(torch.cuda) if name.endswith("Tensor")}
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams, torch.cuda.graphs):
        _disguise(module, lambda: api)
    for name in ("amp", "nvtx", "jiterator"):
        _disguise(getattr(torch.cuda, name), vars(getattr(cuda, name)).copy)
    accelerator = api | {"current_accelerator": lambda check_available=False: hooks.SHOWN}
    _disguise(torch.accelerator, lambda: accelerator)
    _disguise(torch.version, {"cuda": CUDA_VERSION, "hip": None}.copy)


def _guard_driver(start_driver: Callable[[], None]) -> None:
    """Stop users' code that would start CUDA. torch's compiler probes for it, and expects the ordinary error."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(GO_BETWEENS):
        frame = frame.f_back
    if runs_users_code(frame.f_globals):
        raise NotEmulated("the code reaches CUDA in a way that the CPU cannot stand in for")
    start_driver()


def _disguise(module: types.ModuleType, answers: Callable[[], Mapping[str, Any]]) -> None:
    """Give users' code these answers in place of the module's attributes. torch and Triton get the real ones."""

    class Disguised(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if not name.startswith("__") and _asks_as_user(sys._getframe(1).f_globals) and name in answers():
                return answers()[name]
            return super().__getattribute__(name)

    module.__class__ = Disguised


def _asks_as_user(scope: dict[str, Any]) -> bool:
    """The hooks look up attributes for rewritten code, whose module may come from `getattr(torch, x.device.type)`."""
    return scope is vars(hooks) or runs_users_code(scope)
