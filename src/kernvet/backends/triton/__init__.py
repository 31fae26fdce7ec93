"""Triton as a Backend. On the CPU, a repaired interpreter computes its kernels as an NVIDIA GPU would.

For that, the process must have had TRITON_INTERPRET=1 when it imported Triton.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any, NoReturn

from kernvet.backends import attempts, meter
from kernvet.backends.compilers import Phase, when_imported
from kernvet.backends.meter import metered
from kernvet.backends.triton import hooks, tuning
from kernvet.backends.triton.errors import is_refusal as classify
from kernvet.core.aborts import NotEmulated
from kernvet.core.case import Emulation
from kernvet.process import blame

__all__ = [
    "borrowed",
    "classify",
    "has_run_only_unrepaired",
    "has_run_unrepaired",
    "install",
    "is_compiling",
    "lend_driver",
    "metered",
    "observe",
    "preload",
]

SWITCH = "TRITON_INTERPRET"  # Triton reads it as it is imported
TUNER = "triton.runtime.autotuner"
# The classes whose `run` is a launch, by module. The last two lead to one of the others.
LAUNCHERS = {
    "triton.runtime.jit": ("JITFunction",),
    "triton.runtime.interpreter": ("InterpretedFunction",),
    TUNER: ("Autotuner", "Heuristics"),
}
NOT_INTERPRETED = "a Triton kernel runs on CPU tensors only if TRITON_INTERPRET=1 was set before triton was imported"
NOT_COMPILED = "TRITON_INTERPRET=1 keeps a Triton kernel off the device that its tensors are on: unset it"

# That this process has compiled, whichever loading of their file did: whether each uses TF32, and random numbers.
_variants: dict[str, tuple[bool, bool]] = {}


def preload(device: str) -> None:
    """In a process of our own, before Triton is imported."""
    if device == "cpu":
        os.environ[SWITCH] = "1"
    else:
        os.environ.pop(SWITCH, None)
    install(device)
    if device.startswith("cuda") and importlib.util.find_spec("triton"):  # which starts no driver
        importlib.import_module("triton.language")


def install(target: str = "cpu", waiting: Phase = nullcontext) -> None:
    if target == "cpu" and _is_wanted_interpreted():
        hooks.install()
    elif target != "cpu":
        when_imported(TUNER, tuning.install)
    _report_launches()


def observe(emulation: Emulation) -> AbstractContextManager[None]:
    return nullcontext()


def _is_wanted_interpreted() -> bool:
    return os.environ.get(SWITCH) == "1" and importlib.util.find_spec("triton") is not None


def _report_launches() -> None:
    for module, names in LAUNCHERS.items():
        when_imported(module, functools.partial(_wrap, names))


def _wrap(names: tuple[str, ...], module: ModuleType) -> None:
    for kind in (getattr(module, name) for name in names):
        if not hasattr(kind.run, "is_reported"):
            kind.run = _reported(kind.run)


def _reported(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def reported(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = kernel.fn
        while hasattr(function, "fn"):
            function = function.fn
        try:
            compiled = run(kernel, *args, **kwargs)
        except Exception as error:
            attempts.current().failed(function.__name__, error)
            raise
        if not kwargs.get("warmup") and blame.package(function.__module__) != "kernvet":  # as in the self-check
            attempts.current().launched(function.__name__)
            if type(kernel).__module__ == "triton.runtime.jit":
                _count_native(function.__name__, compiled)
        return compiled

    vars(reported).update(is_reported=True)
    return reported


def _count_native(name: str, compiled: Any) -> None:
    current, variant = meter.current(), getattr(compiled, "hash", "")
    meter.note(current.native, name)
    if variant not in _variants:
        code = getattr(compiled, "asm", {}).get("ttir", "")
        _variants[variant] = "inputPrecision = tf32" in code, "tt.mulhiui" in code  # which is the heart of Philox
        current.work += meter.VARIANT_WORK
    current.tf32 |= _variants[variant][0]
    current.random |= _variants[variant][1]


# In a process that we did not start, TRITON_INTERPRET was the caller's to set.


@contextmanager
def borrowed(device: str) -> Iterator[None]:
    if "triton" not in sys.modules and not _is_wanted_interpreted():
        yield
        return
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    reason = NOT_INTERPRETED
    if device != "cpu":  # Triton's own interpreter would take these tensors, and give answers that no GPU gives
        refusing, reason = [InterpretedFunction], NOT_COMPILED
        if is_compiling():
            tuning.install(sys.modules[TUNER])
    elif not is_compiling():
        hooks.install()
        refusing = [JITFunction]
    else:  # Triton's own interpreter, half set up, would give answers that no GPU gives
        refusing = [JITFunction, InterpretedFunction, Autotuner]
    _report_launches()
    runs = [kind.run for kind in refusing]
    try:
        for kind in refusing:
            kind.run = functools.partialmethod(_refuse, reason)
        yield
    finally:
        for kind, run in zip(refusing, runs, strict=True):
            kind.run = run


def _refuse(kernel: Any, reason: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotEmulated(reason)


def has_run_unrepaired() -> bool:
    """Whether Triton's own interpreter has launched a kernel in this process. Its casts to bfloat16 truncate."""
    builder = getattr(sys.modules.get("triton.runtime.interpreter"), "interpreter_builder", None)
    return hasattr(builder, "grid_dim")


def has_run_only_unrepaired() -> bool:
    return has_run_unrepaired() and not hooks.launched


def is_compiling() -> bool:
    """Whether Triton has been imported, and without its interpreter."""
    triton = sys.modules.get("triton")
    return triton is not None and isinstance(triton.language.sum, triton.JITFunction)


def lend_driver() -> None:
    """To a Triton that is imported already, in a process that only defines kernels."""
    if triton := sys.modules.get("triton"):
        from kernvet.backends.triton.target import Driver

        triton.runtime.driver.set_active(Driver())
