"""Hears of each entry into code that is neither torch's nor Python: a Triton kernel, an extension, a raw pointer."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, Protocol

import torch
from torch import Tensor

from kernvet.process.blame import is_framework, package

Change = Callable[[Tensor], Tensor]
TORCHS = {"aten", "prims", "prim", "mkldnn", "mkl", "onednn", "quantized", "profiler", "inductor", "c10d"}
OP_CALLS = {kind.__call__.__code__ for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket)}
EXPOSURES = ("data_ptr", "numpy", "tolist")  # a tensor's methods that put its values where no op is seen
EXPORTS = ("__array__", "__dlpack__", "__cuda_array_interface__")
ANY = object()  # in place of a tensor that cannot be told
TRITONS = {"triton.runtime.jit": "JITFunction", "triton.runtime.interpreter": "InterpretedFunction"}


# One launch of a Triton kernel, compiled or interpreted, parted from the host's work that goes with it.


@dataclass(frozen=True)
class Launch:
    run: Callable[..., Any]  # Triton's own method
    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def tensors(self) -> list[Tensor]:
        return list(_tensors_of([*self.args, *self.kwargs.values()]))

    def prepared(self) -> "Launch":
        """Runs the kernel's hooks and its grid's function. What these do is not the kernel's work, nor in a graph."""
        for hook in self._hooks:
            hook(*self.args, **self._given())
        grid = self.kwargs["grid"]
        if callable(grid) and (bound := self._bound()) is not None:
            grid = grid(bound)
        if isinstance(grid, tuple | list):
            grid = tuple(size.item() if isinstance(size, Tensor) else size for size in grid)
        return replace(self, kwargs=self.kwargs | {"grid": grid})

    def over(self, change: Change) -> "Launch":
        """With each tensor changed, and out of reach of later changes to a descriptor."""
        kwargs = {name: _changed(change, value) for name, value in self.kwargs.items()}
        return replace(self, args=_changed(change, self.args), kwargs=kwargs)

    def __call__(self) -> Any:
        hooks, self.kernel.pre_run_hooks = self._hooks, []
        try:
            return self.run(self.kernel, *self.args, **self.kwargs)
        finally:
            self.kernel.pre_run_hooks = hooks

    @property
    def _hooks(self) -> list[Callable[..., object]]:
        return getattr(self.kernel, "pre_run_hooks", [])

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in self.kwargs.items() if name not in ("grid", "warmup")}

    def _bound(self) -> dict[str, Any] | None:
        """None if the arguments do not fit, which the launch will say in its own words."""
        signature = _signature(self.kernel.fn)
        try:
            bound = signature.bind(*self.args, **{n: v for n, v in self._given().items() if n in signature.parameters})
        except TypeError:
            return None
        bound.apply_defaults()
        return dict(bound.arguments)


_signature = functools.lru_cache(inspect.signature)


def _wraps_tensor(value: Any) -> bool:
    """As a descriptor does, and what `triton.reinterpret` returns."""
    return isinstance(getattr(value, "base", None), Tensor)


def _tensors_of(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors_of(value)
        elif isinstance(value, Tensor):
            yield value
        elif _wraps_tensor(value):
            yield value.base


def _changed(change: Change, value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_changed(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, Tensor):
        return change(value)
    if _wraps_tensor(value):
        value = copy.copy(value)
        lists = {name: list(held) for name, held in vars(value).items() if isinstance(held, list)}
        vars(value).update(lists, base=change(value.base))
    return value


# The hearing of launches, and of all else that leaves torch.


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
            if frame.f_code in OP_CALLS and (name := native_op(frame.f_locals["self"])):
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


def native_op(op: Any) -> str:
    """The name of a custom op in C++, which may run before any dispatch mode does. One in Python is no kernel."""
    name = (vars(op).get("_qualified_op_name") or vars(op).get("_name", "")).partition(".")[0]
    if name.partition("::")[0] in TORCHS:
        return ""
    start = name.replace("::", "/")
    return "" if any(key.startswith((f"{start}/", f"{start}.")) for key in torch.library._impls) else name
