"""One launch, from its arguments to the question of whose fault a failure is."""

import threading
import traceback
from typing import Any

from triton.runtime.interpreter import InterpretedFunction

from kernvet.runtime.interpreter import arguments, compiler, races
from kernvet.runtime.interpreter.device import HELPERS
from kernvet.runtime.interpreter.errors import KernelCompileError
from kernvet.runtime.interpreter.execution import execute
from kernvet.runtime.interpreter.meter import Meter
from kernvet.runtime.interpreter.rewriter import definition
from kernvet.runtime.stops import NotEmulated

_one_at_a_time = threading.RLock()  # there is one device


def launch(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, meter: Meter) -> None:
    function = definition(kernel)
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound = arguments.bind(function, args, kwargs)
    sizes = arguments.grid_of(grid, bound)
    with _one_at_a_time:
        values = arguments.on_device(function, bound)
        if meter.compile_first:
            compiler.vet(kernel, args, kwargs, meter)
        _run(kernel, args, kwargs, values, sizes, meter)


def _run(
    kernel: InterpretedFunction,
    args: Any,
    kwargs: dict[str, Any],
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
) -> None:
    meter.launches.append((kernel.__name__, sizes))
    try:
        (races.execute_watched if meter.races else execute)(kernel, values, sizes, meter)
    except Exception as error:
        if rejection := (found := compiler.opinion(kernel, args, kwargs, meter)).rejection:
            raise KernelCompileError(rejection, passed_over=found.passed_over) from None
        raise NotEmulated(f"the interpreter cannot run {kernel.__name__}{_where(error)}: {error!r}") from error


def _where(error: Exception) -> str:
    frames = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__) if HELPERS in f.f_code.co_freevars]
    own = [f" at {code.co_filename}:{line}" for code, line in frames if code.co_filename == frames[0][0].co_filename]
    return own[-1] if own else ""
