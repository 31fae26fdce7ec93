"""Autotuning without a clock: the choice is the config that is cheapest to interpret."""

import math
import re
from typing import Any

from triton.runtime.autotuner import Autotuner, Config, Heuristics
from triton.runtime.interpreter import InterpretedFunction

from kernvet.runtime.interpreter import compiler, meter

_NOT_A_TILE_SIZE = re.compile("group|split|stage|warp|unroll|swizzle", re.IGNORECASE)


def ranking(tuner: Autotuner, configs: list[Config], kwargs: dict[str, Any]) -> list[Config]:
    """First the largest tile whose static assertions hold; of equals, the first listed."""
    ranked = sorted(configs, key=_tile, reverse=True)
    best = next((config for config in ranked if not _fails_assertion(tuner, config, kwargs)), ranked[0])
    return [best, *(config for config in ranked if config is not best)]


def _tile(config: Config) -> int:
    sizes = [size for name, size in config.kwargs.items() if type(size) is int and not _NOT_A_TILE_SIZE.search(name)]
    return math.prod(max(size, 1) for size in sizes)


def _fails_assertion(tuner: Autotuner, config: Config, kwargs: dict[str, Any]) -> bool:
    """The compiler is asked beforehand: by the time a run met the assertion, it might have written to memory."""
    kernel, arguments = tuner.fn, {**tuner.nargs, **kwargs, **config.all_kwargs()}
    while isinstance(kernel, Heuristics):
        for name, heuristic in kernel.values.items():
            arguments[name] = heuristic(dict(arguments))
        kernel = kernel.fn
    if not isinstance(kernel, InterpretedFunction) or not _asserts(kernel, set()):
        return False
    arguments = {name: value for name, value in arguments.items() if name not in ("grid", "warmup")}
    with meter.current().on_launch():
        return compiler.opinion(kernel, (), arguments).static_assert


def _asserts(kernel: InterpretedFunction, seen: set[InterpretedFunction]) -> bool:
    seen.add(kernel)
    names = kernel.fn.__code__.co_names
    callees = (kernel.fn.__globals__.get(name) for name in names)
    helpers = (f for f in callees if isinstance(f, InterpretedFunction) and f not in seen)
    return "static_assert" in names or any(_asserts(helper, seen) for helper in helpers)
