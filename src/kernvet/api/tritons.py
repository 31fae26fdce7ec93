"""Triton in a process that we did not start, where TRITON_INTERPRET was the caller's to set."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any, NoReturn

from kernvet.core.aborts import NotEmulated

NOT_INTERPRETED = "a Triton kernel runs on CPU tensors only if TRITON_INTERPRET=1 was set before triton was imported"
NOT_COMPILED = "TRITON_INTERPRET=1 keeps a Triton kernel off the device that its tensors are on: unset it"


@contextmanager
def readied(device: str) -> Iterator[None]:
    wanted = "triton" in sys.modules or (
        os.environ.get("TRITON_INTERPRET") == "1" and importlib.util.find_spec("triton")
    )
    if not wanted:
        yield
        return
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    reason = NOT_INTERPRETED
    if device != "cpu":  # Triton's own interpreter would take these tensors, and give answers that no GPU gives
        refusing, reason = [InterpretedFunction], NOT_COMPILED
    elif not is_compiling():
        importlib.import_module("kernvet.backends.triton").install()
        refusing = [JITFunction]
    else:  # Triton's own interpreter, half set up, would give answers that no GPU gives
        refusing = [JITFunction, InterpretedFunction, Autotuner]
    runs = [kind.run for kind in refusing]
    try:
        for kind in refusing:
            kind.run = partialmethod(_refuse, reason)
        yield
    finally:
        for kind, run in zip(refusing, runs, strict=True):
            kind.run = run


def _refuse(kernel: Any, reason: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotEmulated(reason)


def is_compiling() -> bool:
    """Whether Triton has been imported, and without its interpreter."""
    triton = sys.modules.get("triton")
    return triton is not None and isinstance(triton.language.sum, triton.JITFunction)
