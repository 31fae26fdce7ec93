"""One pass over a kernel's grid."""

import math
from collections.abc import Callable
from typing import Any

from triton.runtime.interpreter import InterpretedFunction

from kernvet.backends.triton import memory
from kernvet.backends.triton import meter as costs
from kernvet.backends.triton.device import Index, device
from kernvet.backends.triton.loops import Budget
from kernvet.backends.triton.meter import Meter
from kernvet.backends.triton.rewriter import rewritten
from kernvet.backends.triton.scheduler import Scheduler


def execute(
    kernel: InterpretedFunction,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
    *,
    watch: Any = None,
    scheduler: Callable[[Callable[[], object], Index], Scheduler] = Scheduler,
) -> None:
    body = rewritten(kernel)
    x, y, z = (max(size, 0) for size in (*sizes, 1, 1)[:3])
    device.ticks, device.tf32, device.grid, device.loops = costs.LAUNCH, False, (x, y, z), []
    device.float_atomics = False
    device.budget = Budget(meter, math.prod(device.grid))
    device.scheduler, device.watch = scheduler(lambda: body(**values), device.grid), watch
    memory.mapped_memory.cache_clear()
    try:
        device.scheduler.run()
    finally:
        device.scheduler = device.watch = None
        meter.work += device.ticks / costs.TICKS_PER_UNIT
        meter.tf32 |= device.tf32
        meter.float_atomics |= device.float_atomics
