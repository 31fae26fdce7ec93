"""The order in which an autotuner's configurations are tried, and which of them a GPU would drop."""

import math
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from triton.runtime.autotuner import Autotuner, Config, Heuristics
from triton.runtime.interpreter import InterpretedFunction

from kernvet.runtime.interpreter import compiler
from kernvet.runtime.interpreter.meter import Meter

_NOT_A_TILE_SIZE = re.compile("group|split|stage|warp|unroll|swizzle", re.IGNORECASE)


def ranked(tuner: Autotuner, configs: list[Config], *, with_options: bool) -> list[Config]:
    """Larger tiles first, as they are cheaper to interpret; of equals, the first listed.

    Those that differ from an earlier one only in the compiler's options come last, and only `with_options`.
    """
    by_size = sorted(configs, key=_tile, reverse=True)
    distinct: dict[str, Config] = {}
    for config in by_size:
        seen = sorted((name, repr(value)) for name, value in config.all_kwargs().items() if name in tuner.arg_names)
        distinct.setdefault(repr((seen, config.pre_hook)), config)
    result = list(distinct.values())
    if with_options:
        for config in by_size:
            if config not in result:
                result.append(config)
    return result


def _tile(config: Config) -> int:
    sizes = [size for name, size in config.kwargs.items() if type(size) is int and not _NOT_A_TILE_SIZE.search(name)]
    return math.prod(max(size, 1) for size in sizes)


def usable(tuner: Autotuner, configs: list[Config], kwargs: dict[str, Any], meter: Meter) -> Iterator[Config]:
    """The compiler is asked beforehand: by the time a run met an assertion, it might have written to memory."""
    kernel = _unwrapped(tuner)[0]
    asked = can_ask(tuner) and (meter.target is not None or meter.compile_first or _asserts(kernel, set()))
    return (config for config in configs if not (asked and _passed_over(tuner, config, kwargs, meter)))


def can_ask(tuner: Autotuner) -> bool:
    """Whether we know what launch a configuration leads to."""
    return isinstance(_unwrapped(tuner)[0], InterpretedFunction)


def _unwrapped(tuner: Autotuner) -> tuple[Any, list[Heuristics]]:
    kernel, layers = tuner.fn, []
    while isinstance(kernel, Heuristics):
        layers.append(kernel)
        kernel = kernel.fn
    return kernel, layers


def _passed_over(tuner: Autotuner, config: Config, kwargs: dict[str, Any], meter: Meter) -> bool:
    kernel, layers = _unwrapped(tuner)
    arguments = {**tuner.nargs, **kwargs, **config.all_kwargs()}
    if config.pre_hook:  # it may set the block shape of a descriptor; a GPU's trials call every one
        config.pre_hook(dict(arguments))
    for layer in layers:
        for name, heuristic in layer.values.items():
            arguments[name] = heuristic(dict(arguments))
    arguments = {name: value for name, value in arguments.items() if name not in ("grid", "warmup")}
    with meter.on_launch():
        return compiler.opinion(kernel, (), arguments, meter).passed_over


def _asserts(kernel: InterpretedFunction, seen: set[InterpretedFunction]) -> bool:
    """Whether a static assertion can be reached from the kernel, by a name or through a module."""
    seen.add(kernel)
    names, scope = kernel.fn.__code__.co_names, kernel.fn.__globals__
    modules = [vars(m) for name in names if isinstance(m := scope.get(name), ModuleType) and not _is_tritons(m)]
    callees = [place.get(name) for place in (scope, *modules) for name in names]
    callees += [cell.cell_contents for cell in kernel.fn.__closure__ or ()]
    helpers = (f for f in callees if isinstance(f, InterpretedFunction) and f not in seen)
    return "static_assert" in names or any(_asserts(helper, seen) for helper in helpers)


def _is_tritons(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] == "triton"
