"""Marks the time spent compiling, so that it has a budget apart from the time spent running."""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Phase = Callable[[], AbstractContextManager[None]]

# Importing these takes seconds, and happens inside the first call that compiles.
SLOW_IMPORTS = ("torch._dynamo", "torch._inductor", "torch.utils.cpp_extension")
# The functions that compile, by module. None of them makes the call whose result the user gets.
COMPILERS = {
    "torch.utils.cpp_extension": ("_write_ninja_file_and_build_library",),
    "torch._dynamo.convert_frame": ("_compile",),
    "torch._inductor.compile_fx": ("compile_fx_inner",),  # a backward graph is compiled at its first use
    "torch._inductor.runtime.triton_heuristics": (
        "CachingAutotuner.precompile",
        "CachingAutotuner.autotune_to_one_config",
        "CachingAutotuner.coordinate_descent_tuning",
    ),
    "triton.runtime.build": ("_build",),
    "triton.runtime.jit": ("JITFunction._do_compile",),
}
# Only on a GPU: the interpreter's trial launches are the kernel running.
TUNERS = {"triton.runtime.autotuner": ("Autotuner._bench",), "helion.runtime.kernel": ("BoundKernel.autotune",)}

_phases: list[Phase] = []
_thread = threading.local()


def install(phase: Phase) -> None:
    """Run every compilation in this process inside `with phase():`."""
    if not _phases:
        sys.meta_path.insert(0, _ImportHook(lambda name: name.startswith(SLOW_IMPORTS), _import_in_phase))
        for module, paths in COMPILERS.items():
            when_imported(module, functools.partial(_wrap, paths))
        for module, paths in TUNERS.items():
            when_imported(module, functools.partial(_wrap_unless_interpreted, paths))
    _phases[:] = [phase]


@contextlib.contextmanager
def compilation() -> Iterator[None]:
    """The installed phase, if any. A thread that is already compiling does not enter it again."""
    if not _phases or getattr(_thread, "compiling", False):
        yield
        return
    _thread.compiling = True
    try:
        with _phases[0]():
            yield
    finally:
        _thread.compiling = False


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Patch a module now if it is loaded, and otherwise as soon as it is."""

    def import_and_patch(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        patch(module)

    if sys.modules.get(name):
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportHook(name.__eq__, import_and_patch))


def _import_in_phase(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    with compilation():
        execute(module)


def _wrap(paths: tuple[str, ...], module: ModuleType) -> None:
    """These names are private: one that a release has dropped is charged as run time, and breaks nothing."""
    for path in paths:
        holder, _, name = path.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        if hasattr(owner, name):
            setattr(owner, name, compilation()(getattr(owner, name)))


def _wrap_unless_interpreted(paths: tuple[str, ...], module: ModuleType) -> None:
    if os.environ.get("TRITON_INTERPRET") != "1":
        _wrap(paths, module)


class _ImportHook:
    """Lets the other finders find a module, then runs its code through `around`."""

    def __init__(self, wanted: Callable[[str], bool], around: Callable[..., None]) -> None:
        self.wanted, self.around = wanted, around
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self.finding or not self.wanted(name):
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec and spec.loader:
            loader: Any = spec.loader
            loader.exec_module = functools.partial(self.around, loader.exec_module)
        return spec
