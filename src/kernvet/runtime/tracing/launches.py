"""Hears of each entry into code that is neither torch's nor Python: a Triton kernel, an extension, a raw pointer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any, Protocol

import torch

from kernvet.runtime.blame import is_framework, package
from kernvet.runtime.tracing.tritons import Launch

TORCHS = {"aten", "prims", "prim", "mkldnn", "mkl", "onednn", "quantized", "profiler", "inductor", "c10d"}
OP_CALLS = {kind.__call__.__code__ for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket)}
EXPOSURES = ("data_ptr", "numpy", "tolist")  # a tensor's methods that put its values where no op is seen
EXPORTS = ("__array__", "__dlpack__", "__cuda_array_interface__")
ANY = object()  # in place of a tensor that cannot be told
TRITONS = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


class Listener(Protocol):
    def triton(self, launch: Launch) -> AbstractContextManager[None]: ...

    def enter(self, function: str) -> None: ...

    def leave(self) -> None: ...

    def pointer(self, tensor: Any, by: str) -> None: ...


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    with ExitStack() as stack:
        for kind in filter(None, (getattr(sys.modules.get(module), name, None) for module, name in TRITONS.items())):
            stack.callback(setattr, kind, "run", kind.run)
            kind.run = _announced(kind.run, listener)
        stack.enter_context(profiled(_profiler(listener)))
        yield


@contextmanager
def profiled(profiler: Any) -> Iterator[None]:
    before = sys.getprofile()
    if before is not None and not callable(before):  # cProfile's, which cannot be put back
        yield
        return
    sys.setprofile(profiler)
    try:
        yield
    finally:
        sys.setprofile(before)


def _announced(run: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    def announced(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup") or package(kernel.fn.__module__) in ("torch", "kernvet"):
            return run(kernel, *args, **kwargs)
        launch = Launch(run, kernel, args, kwargs).prepared()
        with profiled(None), listener.triton(launch):
            return launch()

    return announced


def _profiler(listener: Listener) -> Callable[[FrameType, str, Any], None]:
    def profile(frame: FrameType, event: str, function: Any) -> None:
        if not event.startswith("c_"):
            if frame.f_code in OP_CALLS and (name := _native_op(frame.f_locals["self"])):
                listener.enter(name) if event == "call" else listener.leave()
            elif event == "call" and frame.f_code.co_name in EXPORTS:
                listener.pointer(frame.f_locals.get("self"), frame.f_code.co_name)
        elif isinstance(module := getattr(function.__module__, "__name__", function.__module__), str):  # or the module
            if not is_framework(module):
                listener.enter(function.__name__) if event == "c_call" else listener.leave()
            elif event == "c_call" and function.__name__ == "_to_dlpack" and _is_outside(frame):
                listener.pointer(ANY, "__dlpack__")
        elif event == "c_call" and function.__name__ in EXPOSURES and _is_outside(frame):
            listener.pointer(function.__self__, function.__name__)

    return profile


def _is_outside(frame: FrameType) -> bool:
    return not is_framework(frame.f_globals.get("__name__"))


def _native_op(op: Any) -> str:
    """The name of a custom op in C++, which may run before any dispatch mode does. One in Python is no kernel."""
    name = (vars(op).get("_qualified_op_name") or vars(op).get("_name", "")).partition(".")[0]
    if name.partition("::")[0] in TORCHS:
        return ""
    start = name.replace("::", "/")
    return "" if any(key.startswith((f"{start}/", f"{start}.")) for key in torch.library._impls) else name
