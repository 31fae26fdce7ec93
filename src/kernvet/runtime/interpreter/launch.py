"""One launch, from its arguments to the question of whose fault a failure is."""

import math
import threading
import traceback
from typing import Any

from triton.runtime.interpreter import InterpretedFunction

from kernvet.runtime.interpreter import arguments, bounds, compiler, costs
from kernvet.runtime.interpreter.budget import Budget
from kernvet.runtime.interpreter.device import HELPERS, device
from kernvet.runtime.interpreter.errors import KernelCompileError
from kernvet.runtime.interpreter.meter import Meter
from kernvet.runtime.interpreter.rewriter import definition, rewritten
from kernvet.runtime.interpreter.scheduler import Scheduler
from kernvet.runtime.stops import NotEmulated

_one_at_a_time = threading.RLock()  # there is one device
_accepted: set[tuple[InterpretedFunction, str]] = set()


def launch(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, meter: Meter) -> None:
    function = definition(kernel)
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound = arguments.bind(function, args, kwargs)
    sizes = arguments.grid_of(grid, bound)
    with _one_at_a_time:
        values = arguments.on_device(function, bound)
        if meter.compile_first and (variant := (kernel, _variant(values))) not in _accepted:
            _raise_if_rejected(kernel, args, kwargs)
            _accepted.add(variant)
        meter.launches.append((kernel.__name__, sizes))
        try:
            execute(kernel, values, sizes, meter)
        except Exception as error:
            _raise_if_rejected(kernel, args, kwargs)
            raise NotEmulated(f"the interpreter cannot run {kernel.__name__}{_where(error)}: {error!r}") from error


def execute(kernel: InterpretedFunction, values: dict[str, Any], sizes: tuple[int, ...], meter: Meter) -> None:
    body = rewritten(kernel)
    x, y, z = (max(size, 0) for size in (*sizes, 1, 1)[:3])
    device.ticks, device.tf32, device.grid, device.loops = costs.LAUNCH, False, (x, y, z), []
    device.budget = Budget(meter, math.prod(device.grid))
    device.scheduler = Scheduler(lambda: body(**values), device.grid)
    bounds.mapped_memory.cache_clear()
    try:
        device.scheduler.run()
    finally:
        device.scheduler = None
        meter.work += device.ticks / costs.TICKS_PER_UNIT
        meter.tf32 |= device.tf32


def _raise_if_rejected(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if rejection := compiler.opinion(kernel, args, kwargs).rejection:
        raise KernelCompileError(rejection) from None


def _variant(value: Any) -> str:
    """What compiling depends on: the types of the tensors and the values of the constants."""
    if isinstance(value, (dict, tuple)):
        return f"({', '.join(map(_variant, value.values() if isinstance(value, dict) else value))})"
    return str(value.type) if hasattr(value, "handle") else repr(value)


def _where(error: Exception) -> str:
    frames = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__) if HELPERS in f.f_code.co_freevars]
    own = [f" at {code.co_filename}:{line}" for code, line in frames if code.co_filename == frames[0][0].co_filename]
    return own[-1] if own else ""
