"""Autotuning without a clock: configurations are ranked, and the meter says which of them wins.

Triton's own `run` stays in charge, so its keys and hooks behave as on a GPU. We supply the pruning and the timings.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from triton.runtime.autotuner import Autotuner, Config, Heuristics
from triton.runtime.interpreter import InterpretedFunction

from kernvet.backends import meter
from kernvet.backends.meter import Meter
from kernvet.backends.triton import compiler, target
from kernvet.backends.triton.configs import describe, rank
from kernvet.backends.triton.errors import KernelCompileError
from kernvet.core.aborts import NotEmulated

Key = tuple[Any, ...]
_run, _prune, _bench = Autotuner.run, Autotuner.prune_configs, Autotuner._bench


# Which configurations a GPU would drop.


def usable_configs(tuner: Autotuner, configs: list[Config], kwargs: dict[str, Any], meter: Meter) -> Iterator[Config]:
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


# What takes the place of the autotuner's methods.


@dataclass
class _History:
    """What we remember of one autotuner."""

    caches: dict[tuple[int | None, str | None], dict[Key, Config]] = field(default_factory=dict)  # by config, target
    counts: dict[tuple[Key, bool], int] = field(default_factory=dict)  # by key, and whether options count
    tuned: set[Key] = field(default_factory=set)  # keys for which a GPU would make no more trials
    key: Key = ()  # of the launch under way
    trial: Config | None = None  # the configuration that stands for all of this launch's trials
    trying: bool = False  # whether that trial has begun and not ended


def _history(tuner: Autotuner) -> _History:
    found: _History = vars(tuner).setdefault("_kernvet_history", _History())
    return found


def run(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
    current, history, own_cache = meter.current(), _history(tuner), tuner.cache
    if len(tuner.configs) > 1:
        current.tunes, history.key = True, _key(tuner, args, kwargs)
        if history.key in own_cache:
            history.tuned.add(history.key)
    if current.config is not None or current.target is not None:
        tuner.cache = history.caches.setdefault((current.config, current.target), {})
    history.trial, history.trying = None, False
    try:
        return _run(tuner, *args, **kwargs)
    except KernelCompileError as error:
        if error.passed_over and len(tuner.configs) > 1 and not can_ask(tuner):
            raise NotEmulated(f"another configuration might compile, but a wrapper hides them: {error}") from None
        raise
    finally:
        _report(tuner, history, current)
        tuner.cache = own_cache


def _key(tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Key:
    given = dict(zip(tuner.arg_names, args, strict=False)) | {k: v for k, v in kwargs.items() if k in tuner.arg_names}
    dtypes = (str(value.dtype) for value in given.values() if hasattr(value, "dtype"))
    return (*(given[name] for name in tuner.keys if name in given), *dtypes)


def _report(tuner: Autotuner, history: _History, current: meter.Meter) -> None:
    current.configs = max(current.configs, history.counts.get((history.key, current.target is not None), 1))
    config = tuner.cache.get(history.key) if len(tuner.configs) > 1 else tuner.configs[0]
    if history.trying and history.trial:
        meter.note(current.chosen, f"{tuner.base_fn.__name__}: {describe(history.trial)} (in a trial launch)")
    elif config:
        meter.note(current.chosen, f"{tuner.base_fn.__name__}: {describe(config)}")


def prune(tuner: Autotuner, kwargs: dict[str, Any]) -> list[Config]:
    """All get the same time, so the first wins."""
    current, history, configs = meter.current(), _history(tuner), list(_prune(tuner, kwargs))
    if not configs:  # Triton will complain in its own words
        return configs
    ranked = rank(tuner, configs, with_options=current.target is not None)
    history.counts[history.key, current.target is not None] = len(ranked)
    start = (current.config or 0) % len(ranked)
    usable = usable_configs(tuner, ranked[start:] + ranked[:start], kwargs, current)
    best = next(usable, None)
    if best and current.config is not None and history.key not in history.tuned:
        # One trial shows a missing reset. That of another configuration also shows what it leaves in a workspace.
        history.trial = next(usable, best)
    best = best or ranked[start]
    history.tuned.add(history.key)
    return [best, *(config for config in configs if config is not best)]


def bench(tuner: Autotuner, /, *args: Any, config: Config, **kwargs: Any) -> list[float]:
    history = _history(tuner)
    if config is history.trial:
        history.trying, vars(tuner)["do_bench"] = True, _once
        try:
            _bench(tuner, *args, config=config, **kwargs)
        finally:
            del vars(tuner)["do_bench"]
        history.trial, history.trying = None, False
    return [target.NOMINAL_MILLISECONDS] * 3


def _once(launch: Callable[[], None], **_: Any) -> None:
    launch()
