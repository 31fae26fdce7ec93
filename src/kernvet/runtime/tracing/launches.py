"""Hears of each entry into code that is neither torch's nor Python: a Triton kernel, an extension, a raw pointer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any, Protocol

import torch

FRAMEWORKS = {"torch", "triton", "numpy", "kernvet", "psutil", *sys.stdlib_module_names}
TORCHS = {"aten", "prims", "prim", "mkldnn", "mkl", "onednn", "quantized", "profiler", "inductor", "c10d"}
OP_CALLS = {kind.__call__.__code__ for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket)}
EXPOSURES = ("data_ptr", "numpy", "tolist")  # a tensor's methods that put its values where no op is seen
EXPORTS = ("__array__", "__dlpack__", "__cuda_array_interface__")
ANY = object()  # in place of a tensor that cannot be told
TRITONS = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


class Listener(Protocol):
    def triton(self, name: str, arguments: list[Any]) -> AbstractContextManager[None]: ...

    def hosts_turn(self) -> None: ...

    def enter(self, function: str) -> None: ...

    def leave(self) -> None: ...

    def pointer(self, tensor: Any) -> None: ...


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    with ExitStack() as stack:
        for kind in (getattr(sys.modules[module], name) for module, name in TRITONS.items() if module in sys.modules):
            stack.callback(setattr, kind, "run", kind.run)
            kind.run = _announced(kind.run, listener)
        stack.enter_context(profiled(_profiler(listener)))
        yield


@contextmanager
def profiled(profiler: Any) -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(profiler)
    try:
        yield
    finally:
        sys.setprofile(before)


def _announced(run: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    def announced(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup") or _package(kernel.fn.__module__) == "torch":
            return run(kernel, *args, **kwargs)
        if callable(kwargs.get("grid")):
            kwargs["grid"] = partial(_on_the_host, kwargs["grid"], listener)
        with profiled(None), listener.triton(kernel.fn.__name__, [*args, *kwargs.values()]):
            return run(kernel, *args, **kwargs)

    return announced


def _on_the_host(grid: Callable[..., Any], listener: Listener, *given: Any) -> Any:
    """What a grid's function writes is not the kernel's work."""
    sizes = grid(*given)
    listener.hosts_turn()
    return sizes


def _profiler(listener: Listener) -> Callable[[FrameType, str, Any], None]:
    def profile(frame: FrameType, event: str, function: Any) -> None:
        if not event.startswith("c_"):
            if frame.f_code in OP_CALLS and (name := _native_op(frame.f_locals["self"])):
                listener.enter(name) if event == "call" else listener.leave()
            elif event == "call" and frame.f_code.co_name in EXPORTS:
                listener.pointer(frame.f_locals.get("self"))
        elif isinstance(module := function.__module__, str):
            if _package(module) not in FRAMEWORKS:
                listener.enter(function.__name__) if event == "c_call" else listener.leave()
            elif event == "c_call" and function.__name__ == "_to_dlpack" and _is_outside(frame):
                listener.pointer(ANY)
        elif event == "c_call" and function.__name__ in EXPOSURES and _is_outside(frame):
            listener.pointer(function.__self__)

    return profile


def _is_outside(frame: FrameType) -> bool:
    return _package(frame.f_globals.get("__name__", "")) not in FRAMEWORKS


def _native_op(op: Any) -> str:
    """The name of a custom op in C++, which may run before any dispatch mode does. One in Python is no kernel."""
    name = (vars(op).get("_qualified_op_name") or vars(op).get("_name", "")).partition(".")[0]
    if name.partition("::")[0] in TORCHS:
        return ""
    start = name.replace("::", "/")
    return "" if any(key.startswith((f"{start}/", f"{start}.")) for key in torch.library._impls) else name


def _package(module: str) -> str:
    return module.partition(".")[0]
