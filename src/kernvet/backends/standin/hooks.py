"""What rewritten code calls. All of it is plain enough for torch.compile to trace."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from kernvet.backends.standin import cuda, places
from kernvet.backends.standin.autocast import note_scope, scope
from kernvet.backends.standin.devices import ACCELERATORS, real, real_or_index, setting

__all__ = ["adapted", "adapted_method", "cuda", "read", "read_as_helpers", "real_or_index"]

SHOWN = torch.device("cuda", 0)
OF_THE_HOST, OF_NO_KNOWN_PLACE = torch.device("cuda", 0), torch.device("cuda", 0)  # told from it by identity
DEVICES = {places.Place.DEVICE: SHOWN, places.Place.HOST: OF_THE_HOST, None: OF_NO_KNOWN_PLACE}
# What a tensor in host memory says when it plays one on an accelerator.
ANSWERS = {"device": SHOWN, "is_cpu": False, "get_device": lambda: 0} | {f"is_{name}": True for name in ACCELERATORS}
# Their callables hand arguments on to the user's code, or (torch.library) have devices mapped by `patches`.
FORWARDERS = ("torch.autograd.", "torch.utils.checkpoint", "torch.library", "torch._dynamo.")
PYTHON_CALLABLES = (types.FunctionType, types.MethodType, torch.nn.Module)


def read(owner: Any, name: str, *default: Any) -> Any:
    """`getattr`, as on an accelerator."""
    if isinstance(owner, torch.Tensor):
        if setting.emulated:
            if owner.is_cpu:
                is_followed = setting.follows and name == "device" and not torch.compiler.is_dynamo_compiling()
                return DEVICES[places.of(owner)] if is_followed else ANSWERS[name]
        elif name[3:] in ACCELERATORS:
            return owner.device.type == setting.target
    return getattr(owner, name, *default)


def read_as_helpers(owner: Any, name: str, *default: Any) -> Any:
    return read(owner, name, *default) if setting.kernels_seen else getattr(owner, name, *default)


def adapted(function: Any, name: str | None = None) -> Any:
    """A callable of torch's, made to take absent devices. The user's own callables get their arguments untouched."""
    if function is torch.device:
        return _device
    if function is torch.autocast:
        return _autocast
    if function is torch.is_autocast_enabled and setting.emulated:
        return _is_autocast_enabled
    if function is torch.get_autocast_gpu_dtype and setting.emulated:
        return functools.partial(torch.get_autocast_dtype, "cpu")
    if function is torch.get_device_module and setting.emulated:
        return _device_module
    if function is functools.partial:
        return _partial
    return functools.partial(_call, function, name) if _is_torchs(function) else function


def adapted_method(owner: Any, name: str) -> Any:
    """`adapted`, given the owner: a trace can tell a tensor, but not a tensor's method."""
    method = getattr(owner, name)
    return functools.partial(_call, method, name) if isinstance(owner, torch.Tensor) else adapted(method, name)


def _is_torchs(function: Any) -> bool:
    if isinstance(function, functools.partial):
        return _is_torchs(function.func)
    if isinstance(function, type):  # a subclass of nn.Linear may inherit its constructor
        return _from_torch(function) or _from_torch(function.__init__)  # type: ignore[misc]
    if isinstance(function, PYTHON_CALLABLES):
        return _from_torch(function)
    if torch.compiler.is_dynamo_compiling():  # a trace cannot look inside a builtin
        return True
    return isinstance(getattr(function, "__self__", None), torch.Tensor) or _from_torch(function)


def _from_torch(function: Any) -> bool:
    module = f"{getattr(function, '__module__', '')}"  # formatted, because only then does a trace know it for a string
    return module == "torch" or (module.startswith("torch.") and not module.startswith(FORWARDERS))


def _call(function: Callable[..., Any], name: str | None, /, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device", args[0] if args and name == "to" else None)
    if args and name == "to":
        args = (real_or_index(args[0]), *args[1:])
    elif args and name == "type" and setting.emulated and isinstance(args[0], str):
        args = (args[0].replace("torch.cuda.", "torch."), *args[1:])
    else:
        args = tuple([real(arg) for arg in args])
    made = function(*args, **_real_keywords(kwargs))
    if not setting.follows or torch.compiler.is_dynamo_compiling():
        return made
    if not isinstance(device, str | int | torch.device | torch.Tensor):
        return made
    return places.moved(getattr(function, "__self__", None) if name == "to" else None, made, _place(device))


def _place(device: Any) -> places.Place | None:
    if isinstance(device, torch.Tensor):
        return places.of(device)
    if device is OF_NO_KNOWN_PLACE:
        return None
    return places.Place.HOST if device is OF_THE_HOST or str(device) == "cpu" else places.Place.DEVICE


def _real_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    for key in ("device", "device_type", "map_location"):
        if key in kwargs:
            kwargs[key] = real_or_index(kwargs[key])
    if "pin_memory" in kwargs and setting.emulated:
        kwargs["pin_memory"] = False
    return kwargs


def _partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return functools.partial(adapted(function), *args, **kwargs)


def _device(*args: Any, **kwargs: Any) -> torch.device:
    named = args[0] if args else kwargs.get("type", kwargs.get("device"))
    if setting.emulated and real_or_index(named) != named:
        return SHOWN
    return torch.device(*[real(arg) for arg in args], **{key: real(value) for key, value in kwargs.items()})


def _autocast(device_type: str, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any) -> torch.autocast:
    if not (setting.emulated and device_type in ACCELERATORS):
        note_scope(is_cudas=False)
        return torch.autocast(real(device_type), dtype, *args, **kwargs)
    return scope(dtype or torch.float16, *args, **kwargs)  # the accelerators' default; the CPU's is bfloat16


def _is_autocast_enabled(device_type: str = "cuda") -> bool:
    return torch.is_autocast_enabled(real(device_type))


def _device_module(device: Any = None) -> Any:
    return cuda if device is None or real(device) != device else torch.get_device_module(device)
