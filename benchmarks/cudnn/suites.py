"""cuDNN's 22 random attention suites as spaces, with no kernel behind them.

    kernvet cover benchmarks/cudnn/suites.py --strength 3

The figures in suites.json are from NVIDIA/cudnn-frontend, test/python/test_mhas_v2.py at 3929da2. Each range and each
weighted choice becomes a knob; how a suite ties its two lengths or head sizes together is a knob of its own. Left out
are the weights of head groupings and `rescale_threshold`. The defaults are ours: a switch that a suite lacks is off.
"""

import json
from pathlib import Path
from typing import Any

import kernvet as kv

RENAMED = {"is_ragged_or_padded_or_full": "layout", "with_sliding_mask": "mask", "with_sink_token": "sink"}
SWITCHES = {"True": True, "False": False}


def span(low: int, high: int, favourites: list[int]) -> kv.Int:
    return kv.Int(low, high, favourites=[value for value in favourites if low <= value <= high])


def knobs_of(name: str, given: dict[str, Any]) -> dict[str, Any]:
    favourites = given.get("with_high_probability", [])
    if name == "s_q_s_kv":
        lengths = {knob: span(given[f"{knob}_min"], given[f"{knob}_max"], []) for knob in ("s_q", "s_kv")}
        return lengths | {"lengths": kv.Choice(given["s_q_distribution"])}
    if name == "d_qk_d_v":
        sizes = {
            knob: span(given[f"{knob}_min"], given[f"{knob}_max"], [pair[side] for pair in favourites])
            for side, knob in enumerate(("d_qk", "d_v"))
        }
        return sizes | {"head_sizes": kv.Choice(given["head_dim_distribution"])}
    if "min" in given:
        return {name: span(given["min"], given["max"], favourites)}
    name = RENAMED.get(name, name).removeprefix("with_").removeprefix("is_")
    if given.keys() <= SWITCHES.keys():
        return {name: kv.Choice({SWITCHES[value]: weight for value, weight in given.items()}, default=False)}
    return {name: kv.Choice(given)}


def space_of(suite: dict[str, Any]) -> kv.Space:
    fixed = suite["fixed"]
    knobs = {"backward": not fixed.get("is_infer", True)}
    knobs |= {name: fixed.get(f"is_{name}", False) for name in ("paged", "block_mask", "mxfp8")}
    for name, given in suite["knobs"].items():
        knobs |= knobs_of(name, given)
    return kv.Space(**knobs)


def sdpa() -> None:
    raise NotImplementedError


suites = [
    kv.Suite(name.removeprefix("test_sdpa_"), reference=sdpa, kernel=sdpa, space=space_of(suite), inputs=lambda c: ())
    for name, suite in json.loads(Path(__file__).with_name("suites.json").read_text())["suites"].items()
]
