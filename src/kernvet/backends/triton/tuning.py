"""Autotuning on a device. Only a loading that is timed goes by the clock; any other is told which configuration wins.

Triton's own `run` stays in charge, so its keys, hooks and trial launches are the real ones.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from kernvet.backends import meter
from kernvet.backends.meter import Meter
from kernvet.backends.triton.configs import describe, rank


@functools.cache
def install(autotuner: ModuleType) -> None:
    tritons = autotuner.Autotuner.run

    @functools.wraps(tritons)
    def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2:
            return tritons(tuner, *args, **kwargs)
        current = meter.current()
        with _Contest(tuner, current).rigged():
            launched = tritons(tuner, *args, **kwargs)
        meter.note(current.chosen, f"{tuner.base_fn.__name__}: {describe(tuner.best_config)}")
        return launched

    autotuner.Autotuner.run = run


class _Contest:
    """Of one launch. The first configuration that runs wins, from the one that the meter names."""

    def __init__(self, tuner: Any, current: Meter) -> None:
        self._tuner, self._meter, self._ran = tuner, current, 0
        # One trial shows a missing reset. That of another configuration also shows what it leaves in a workspace.
        self._trials = 1 if current.config is None else 2

    @contextmanager
    def rigged(self) -> Iterator[None]:
        """Nothing of it reaches the tuner's own cache, nor the one on disk."""
        if not self._meter.hasty:
            yield
            return
        held, config = vars(self._tuner), self._meter.config
        cache = held.setdefault("_kernvet_caches", {}).setdefault(
            config, {} if config is not None else dict(held["cache"])
        )
        ours = {"cache": cache, "cache_results": False, "prune_configs": self._prune, "_bench": self._bench}
        own = {name: held[name] for name in (*ours, "do_bench") if name in held}
        self._prune_as_triton, self._bench_as_triton = self._tuner.prune_configs, self._tuner._bench
        held.update(ours, do_bench=_once)
        try:
            yield
        finally:
            for name in (*ours, "do_bench"):
                del held[name]
            held.update(own)
            self._meter.tunes = True
            self._meter.configs = max(self._meter.configs, held.get("_kernvet_count", len(self._tuner.configs)))

    def _prune(self, kwargs: dict[str, Any]) -> list[Any]:
        ranked = rank(self._tuner, list(self._prune_as_triton(kwargs)), with_options=True)
        vars(self._tuner)["_kernvet_count"] = max(len(ranked), vars(self._tuner).get("_kernvet_count", 0))
        start = (self._meter.config or 0) % max(1, len(ranked))
        return ranked[start:] + ranked[:start]

    def _bench(self, /, *args: Any, **kwargs: Any) -> list[float]:
        """Triton gives an infinite time to a configuration that the device cannot run."""
        if self._ran >= self._trials or math.isinf(self._bench_as_triton(*args, **kwargs)[0]):
            return [math.inf] * 3
        self._ran += 1
        return [float(self._ran)] * 3


def _once(launch: Callable[[], None], **_: Any) -> list[float]:
    launch()
    return [0.0] * 3
