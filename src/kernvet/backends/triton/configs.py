"""The order in which an autotuner's configurations are tried, the same on every device."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triton.runtime.autotuner import Autotuner, Config

_NOT_A_TILE_SIZE = re.compile("group|split|stage|warp|unroll|swizzle", re.IGNORECASE)


def rank(tuner: Autotuner, configs: list[Config], *, with_options: bool) -> list[Config]:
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


def describe(config: Config) -> str:
    shown = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    return ", ".join(f"{name}={value}" for name, value in shown.items())
