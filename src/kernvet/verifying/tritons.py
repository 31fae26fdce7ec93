"""Triton in a process that we did not start, where TRITON_INTERPRET was the caller's to set."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from kernvet.runtime.stops import NotEmulated

NOT_INTERPRETED = "a Triton kernel runs on CPU tensors only if TRITON_INTERPRET=1 was set before triton was imported"


@contextmanager
def readied(device: str) -> Iterator[None]:
    wanted = "triton" in sys.modules or (
        os.environ.get("TRITON_INTERPRET") == "1" and importlib.util.find_spec("triton")
    )
    if device != "cpu" or not wanted:
        yield
        return
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    if not is_compiling():
        importlib.import_module("kernvet.runtime.interpreter").install()
        refusing = [JITFunction]
    else:  # Triton's own interpreter, half set up, would give answers that no GPU gives
        refusing = [JITFunction, InterpretedFunction, Autotuner]
    runs = [kind.run for kind in refusing]
    try:
        for kind in refusing:
            kind.run = _refuse
        yield
    finally:
        for kind, run in zip(refusing, runs, strict=True):
            kind.run = run


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotEmulated(NOT_INTERPRETED)


def is_compiling() -> bool:
    """Whether Triton has been imported, and without its interpreter."""
    triton = sys.modules.get("triton")
    return triton is not None and isinstance(triton.language.sum, triton.JITFunction)
