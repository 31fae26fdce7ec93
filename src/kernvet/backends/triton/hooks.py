"""The few places where Triton itself is changed. `triton.language` keeps its own functions."""

import functools
import importlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

from kernvet.backends import attempts, meter
from kernvet.backends.compilers import when_imported
from kernvet.core.aborts import NotEmulated
from kernvet.process import blame

INTERPRETER = "triton.runtime.interpreter"

_failures: list[str] = []
launched: set[str] = set()  # the user's kernels that have run here


@functools.cache
def install() -> None:
    """Make every jit function run on the repaired interpreter. Never raises: a failure is reported by each launch."""
    for repair in _REPAIRS:
        try:
            repair()
        except Exception as error:
            _failures.append(f"{repair.__name__.replace('_', ' ').strip()} ({error!r})")
    if _failures:
        _close_every_way()


def _close_every_way() -> None:
    """Or a launch that does not come our way would run on Triton's own interpreter, or fail in our place."""
    import triton

    kinds = [triton.KernelInterface]
    for kind in kinds:
        for name in {"__getitem__", "run"} & vars(kind).keys():
            setattr(kind, name, _vouched(vars(kind)[name]))
        kinds += kind.__subclasses__()


def _vouched(run: Callable[..., Any]) -> Callable[..., Any]:
    """Ahead of all else, so that a change in Triton is never taken for a fault of the kernel's."""

    @functools.wraps(run)
    def vouched(*args: Any, **kwargs: Any) -> Any:
        if _failures:
            raise _unsupported(_failures[0])
        from kernvet.backends.triton import selfcheck

        if broken := selfcheck.broken_repair():
            raise _unsupported(broken)
        return run(*args, **kwargs)

    return vouched


def _run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    from kernvet.backends.triton import launch, target

    current = meter.current()
    if blame.package(kernel.fn.__module__) != "kernvet":  # as in the self-check
        launched.add(kernel.__name__)
    with current.on_launch():
        if not warmup:
            launch.launch(kernel, args, kwargs, grid, current)
        return target.Compiled(kernel, kwargs)


def _unsupported(repair: str) -> NotEmulated:
    import triton

    return NotEmulated(f"on Triton {triton.__version__}, the interpreter's repair of {repair} does not hold")


def _language() -> None:
    """A device function that Triton's own interpreter has called leaves its stand-ins in `triton.language`."""
    import triton.language as tl

    def is_stand_in(value: Any) -> bool:
        function = value.func if isinstance(value, functools.partial) else value
        return value is print or (isinstance(function, FunctionType) and function.__module__ == INTERPRETER)

    for holder in (tl, tl.core, tl.math, tl.tensor, tl.core.tensor_descriptor_base):
        for name, value in list(vars(holder).items()):
            if is_stand_in(value):  # it holds what it wraps; what it only replaces, one of two modules still has
                wrapped = (getattr(value, "__kwdefaults__", None) or {}).get("member")
                twins = (vars(module)[name] for module in (tl, tl.core) if name in vars(module))
                setattr(holder, name, wrapped or next(twin for twin in twins if not is_stand_in(twin)))


def _launches() -> None:
    import triton
    from triton.runtime.interpreter import InterpretedFunction

    _run.__module__, _run.__qualname__ = "triton", "JITFunction.run"  # Python's complaints about arguments quote these
    InterpretedFunction.run = _vouched(_run)
    if InterpretedFunction.__getitem__ is not triton.KernelInterface.__getitem__:
        raise RuntimeError("an interpreted function has its own way to launch")
    if not isinstance(triton.language.sum, InterpretedFunction):
        raise RuntimeError("triton was imported without TRITON_INTERPRET=1")
    # Load now what each forked worker would otherwise load at its first launch.
    importlib.import_module("kernvet.backends.triton.launch")
    importlib.import_module("kernvet.backends.triton.selfcheck")
    importlib.import_module("triton.compiler.code_generator")


def _device_functions() -> None:
    from triton.runtime.interpreter import InterpretedFunction

    from kernvet.backends.triton.device import device
    from kernvet.backends.triton.rewriter import definition, rewritten

    def call(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if device.scheduler is None:
            error = RuntimeError("Cannot call @triton.jit'd outside of the scope of a kernel")
            attempts.current().failed(kernel.__name__, error)
            raise error
        if kernel.fn.__module__ == "triton.language.random":
            meter.current().random = True
        return rewritten(kernel)(*args, **kwargs)

    def defined(name: str, kernel: Any) -> Any:
        return getattr(definition(kernel), name)

    InterpretedFunction.__call__ = call
    for name in ("params", "constexprs", "signature", "src"):  # wrappers of kernels read these
        setattr(InterpretedFunction, name, property(functools.partial(defined, name)))


def _types() -> None:
    """Our builder takes Triton's types as they are: the compiler's own forget whether an integer is signed."""
    import triton

    def unless_ours(to_ir: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda dtype, builder: dtype if hasattr(builder, "spread") else to_ir(dtype, builder)

    for kind in (triton.language.dtype, triton.language.pointer_type, triton.language.block_type):
        kind.to_ir = unless_ours(kind.to_ir)


def _autotuning() -> None:
    from triton.runtime.autotuner import Autotuner

    from kernvet.backends.triton import autotune

    Autotuner.run = _vouched(autotune.run)
    Autotuner.prune_configs, Autotuner._bench = autotune.prune, autotune.bench


def _driver() -> None:
    import triton.testing

    from kernvet.backends.triton import target

    triton.runtime.driver.set_active(target.Driver())
    triton.testing.do_bench = target.do_bench
    triton.testing.do_bench_cudagraph = target.do_bench_cudagraph


def _gluon() -> None:
    def refuse(kernel: Any, /, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotEmulated(f"{kernel.__name__} is written in Gluon, which needs a GPU")

    when_imported("triton.experimental.gluon._runtime", lambda module: setattr(module.GluonJITFunction, "run", refuse))


_REPAIRS = (_language, _launches, _device_functions, _types, _autotuning, _driver, _gluon)
