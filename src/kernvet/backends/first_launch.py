"""In a process that we did not start, repairs Triton's interpreter just before it first runs. Imports nothing heavy."""

import functools
import importlib
from typing import Any

from kernvet.backends.compilers import when_imported


@functools.cache
def install() -> None:
    when_imported("triton", _wrap)


def _wrap(triton: Any) -> None:
    launcher = triton.KernelInterface.__getitem__

    @functools.wraps(launcher)
    def repaired(kernel: Any, grid: Any) -> Any:
        _repair()
        return launcher(kernel, grid)

    if not isinstance(triton.language.sum, triton.JITFunction):
        triton.KernelInterface.__getitem__ = repaired


@functools.cache
def _repair() -> None:
    importlib.import_module("kernvet.backends.triton.hooks").install()
