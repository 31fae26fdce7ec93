"""Hears of each entry into code that is neither torch's nor Python: a Triton kernel, an extension, a raw pointer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any, Protocol

from torch import Tensor

FRAMEWORKS = {"torch", "triton", "numpy", "kernvet", "psutil", *sys.stdlib_module_names}
TRITONS = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


class Listener(Protocol):
    def triton(self, name: str, arguments: list[Any]) -> AbstractContextManager[None]: ...

    def hosts_turn(self) -> None: ...

    def enter(self, function: str) -> None: ...

    def leave(self) -> None: ...

    def pointer(self, tensor: Tensor) -> None: ...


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
        if callable(grid := kwargs.get("grid")):  # what it writes is not the kernel's work
            kwargs["grid"] = lambda *given: (grid(*given), listener.hosts_turn())[0]
        with profiled(None), listener.triton(kernel.fn.__name__, [*args, *kwargs.values()]):
            return run(kernel, *args, **kwargs)

    return announced


def _profiler(listener: Listener) -> Callable[[FrameType, str, Any], None]:
    def profile(frame: FrameType, event: str, function: Any) -> None:
        if not event.startswith("c_"):
            return
        if isinstance(module := function.__module__, str):
            if _package(module) not in FRAMEWORKS:
                listener.enter(function.__name__) if event == "c_call" else listener.leave()
        elif event == "c_call" and function.__name__ == "data_ptr" and isinstance(function.__self__, Tensor):
            exporting = frame.f_code.co_name == "__cuda_array_interface__"
            if exporting or _package(frame.f_globals.get("__name__", "")) not in FRAMEWORKS:
                listener.pointer(function.__self__)

    return profile


def _package(module: str) -> str:
    return module.partition(".")[0]
