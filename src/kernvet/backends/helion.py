"""Helion as a Backend. It emits Triton, which that backend runs and reports, so little is left to do here."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

from torch.utils._python_dispatch import _disable_current_modes

from kernvet.backends import meter
from kernvet.backends.compilers import Phase, compilation, when_imported
from kernvet.core.case import Emulation

UNSEARCHED = (
    "{} ran with Helion's default configuration, and none that a search could find. Give it config= or configs="
)

_tuned: WeakSet[Any] = WeakSet()  # the kernels whose configuration we chose


def install(target: str, waiting: Phase) -> None:
    when_imported("helion.runtime.kernel", _patch_compiler)
    if target == "cpu":
        when_imported("helion.runtime", _stand_in)


@contextmanager
def observe(emulation: Emulation) -> Iterator[None]:
    """A kernel keeps its configuration, and one in a helper module outlives the candidate's file."""
    _forget(emulation)
    try:
        yield
    finally:
        _forget(emulation)


def classify(error: BaseException) -> bool | None:
    return None


def _forget(emulation: Emulation) -> None:
    for kernel in _tuned if emulation.config is not None else ():
        kernel.reset()


def _patch_compiler(module: ModuleType) -> None:
    bound = module.BoundKernel
    bound.__init__, bound.compile_config = _unwatched(bound.__init__), _unwatched(_claiming(bound.compile_config))


def _stand_in(runtime: Any) -> None:
    from kernvet.backends.triton.target import PROPERTIES

    sys.modules["helion.runtime.kernel"].BoundKernel.autotune = _choose
    runtime.get_num_sm = lambda device, *, reserved_sms=0, **more: PROPERTIES["multiprocessor_count"] - reserved_sms


def _claiming(compile: Callable[..., Any]) -> Callable[..., Any]:
    """Helion loads what it emits through Inductor, under a name that would make the kernels torch's own."""

    @functools.wraps(compile)
    def claiming(*args: Any, **kwargs: Any) -> Any:
        launcher = compile(*args, **kwargs)
        scope = getattr(launcher, "__globals__", {})
        for function in (getattr(value, "fn", None) for value in scope.values()):
            if isinstance(function, FunctionType) and function.__globals__ is scope:
                function.__module__ = "helion.emitted"
        return launcher

    return claiming


def _unwatched(compile: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler works on tensors without memory, which can be neither poisoned nor guarded."""

    @functools.wraps(compile)
    def compiling(*args: Any, **kwargs: Any) -> Any:
        listener = sys.gettrace()
        sys.settrace(None)
        try:
            with compilation(), _disable_current_modes():
                return compile(*args, **kwargs)
        finally:
            sys.settrace(listener)

    return compiling


def _choose(bound: Any, args: Sequence[Any], *, force: bool = True, **options: Any) -> Any:
    """With no clock, the first configuration wins, or the one that the probe `autotune` asks for."""
    current, kernel = meter.current(), bound.kernel
    listed = [] if force or kernel.settings.force_autotune else kernel.configs
    if not listed and current.config is not None:
        meter.note(current.unchecked, UNSEARCHED.format(kernel.name))
    configs = listed or [bound.config_spec.default_config()]
    config = configs[(current.config or 0) % len(configs)]
    current.tunes, current.configs = True, max(current.configs, len(configs))
    meter.note(current.chosen, f"{kernel.name}: {config}")
    _tuned.add(kernel)
    bound.set_config(config)
    return config
