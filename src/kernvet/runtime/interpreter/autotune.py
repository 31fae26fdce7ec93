"""Autotuning without a clock: configurations are ranked, and the meter says which of them wins.

Triton's own `run` stays in charge, so its keys and hooks behave as on a GPU. We supply the pruning and the timings.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from triton.runtime.autotuner import Autotuner, Config

from kernvet.runtime.interpreter import meter, ranking, target
from kernvet.runtime.interpreter.errors import KernelCompileError
from kernvet.runtime.stops import NotEmulated

Key = tuple[Any, ...]
_run, _prune, _bench = Autotuner.run, Autotuner.prune_configs, Autotuner._bench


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
        if error.passed_over and len(tuner.configs) > 1 and not ranking.can_ask(tuner):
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
        meter.note(current.chosen, f"{tuner.base_fn.__name__}: {_describe(history.trial)} (in a trial launch)")
    elif config:
        meter.note(current.chosen, f"{tuner.base_fn.__name__}: {_describe(config)}")


def _describe(config: Config) -> str:
    shown = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def prune(tuner: Autotuner, kwargs: dict[str, Any]) -> list[Config]:
    """All get the same time, so the first wins."""
    current, history, configs = meter.current(), _history(tuner), list(_prune(tuner, kwargs))
    if not configs:  # Triton will complain in its own words
        return configs
    ranked = ranking.ranked(tuner, configs, with_options=current.target is not None)
    history.counts[history.key, current.target is not None] = len(ranked)
    start = (current.config or 0) % len(ranked)
    usable = ranking.usable(tuner, ranked[start:] + ranked[:start], kwargs, current)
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
