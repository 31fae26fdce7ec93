"""A launch on blank memory: runs a few of its blocks, and notes what they wrote from values that are known."""

import ctypes
import json
import math
from typing import Any

import numpy as np

from kernvet.backends.blanks import Blanks, Content, Storage
from kernvet.backends.samples import AGAIN, chosen, work_left

Report = dict[str, Any]  # as the runtime gives it

TICKS_PER_UNIT = 1e8  # of counted work
KEPT_STORES = 1024  # of a block's first, and of its last
FINISHED: Report = {"ending": ""}


def execute_some(runtime: Any, launch: Report, blanks: Blanks) -> Report:
    """Returns that of a block that failed, if one did."""
    if not launch["kernel"]:
        return _of_a_routine(json.loads(runtime.kernvet_sample(0, math.inf)), blanks)
    tally, grid, costs = blanks.tally, tuple(launch["grid"]), list[float]()
    tally.launches, tally.programs = tally.launches + 1, tally.programs + math.prod(grid)
    regions = json.loads(runtime.kernvet_arguments())["regions"]
    for region in regions:
        storage = blanks.at(region["base"])
        storage.written = []
        if region["is_tensor"] and storage.period is not None and storage.is_true:
            runtime.kernvet_repeat(region["base"], storage.period.ctypes.data, storage.period.size)
    filled = {region["base"] for region in regions}
    for block in chosen(grid)[: AGAIN if (key := (launch["kernel"], grid)) in tally.seen else None]:
        if (limit := work_left(costs, tally.spent)) <= 0:
            break
        report = json.loads(runtime.kernvet_sample(block, limit * TICKS_PER_UNIT))
        regions, tally.spent = report["regions"], tally.spent + report["spent"] / TICKS_PER_UNIT
        loaded = _loaded(regions, blanks)
        if report["ending"] in ("budget", "deadlock"):  # it may wait for a block that is not run
            break
        if report["ending"]:
            blanks.misled |= any(storage.is_integer and not storage.is_true for storage in loaded)
            return report
        is_known = all(storage.content in (Content.OWN, Content.MADE) for storage in loaded)
        if is_known and all(region["base"] in filled or not blanks.at(region["base"]).is_blank for region in regions):
            _keep(report, blanks)
        tally.sampled += 1
        costs.append(report["spent"] / TICKS_PER_UNIT)
    tally.projected += tally.seen.setdefault(key, math.prod(grid) * sum(costs) / len(costs) if costs else math.inf)
    for region in regions:  # a block that was not run may have written it
        storage = blanks.at(region["base"])
        if storage.content is not Content.OWN or region["is_allocation"] or not costs:
            storage.content = Content.UNKNOWN
        storage.writable = math.inf
    blanks.launched()
    return FINISHED


def _loaded(regions: list[Report], blanks: Blanks) -> list[Storage]:
    """What is stored to is unknown from then on. What is not a tensor's may hold indices."""
    for region in regions:
        storage = blanks.at(region["base"])
        storage.is_integer |= not region["is_tensor"]
        storage.content = Content.UNKNOWN if region["is_stored"] else storage.content
    return [blanks.at(region["base"]) for region in regions if region["is_loaded"]]


def _keep(report: Report, blanks: Blanks) -> None:
    stores = _at(report["stores"], 16 * report["store_count"]).view(np.int64).reshape(-1, 2)
    stores = stores if len(stores) <= 2 * KEPT_STORES else np.concatenate([stores[:KEPT_STORES], stores[-KEPT_STORES:]])
    for region in (region for region in report["regions"] if region["is_stored"] and region["is_tensor"]):
        starts, widths = (stores - [region["base"], 0]).T
        inside = (starts >= 0) & (starts < region["bytes"])
        starts, widths = starts[inside], widths[inside]
        places = np.repeat(starts + widths - np.cumsum(widths), widths) + np.arange(widths.sum())
        blanks.at(region["base"]).written.append((places, _at(region["base"], region["bytes"])[places]))


def _at(address: int, size: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)) if size else np.empty(0, np.uint8)


def _of_a_routine(report: Report, blanks: Blanks) -> Report:
    """A copy, a fill or a product of a library's, which is made only if it is small."""
    loaded = [blanks.at(region["base"]) for region in report["regions"] if region["is_loaded"]]
    is_known = report["was_run"] and all(storage.is_true and not storage.is_blank for storage in loaded)
    blanks.misled |= report["to_the_host"] and not is_known
    blanks.tally.projected += report["projected"] / TICKS_PER_UNIT
    for region in (region for region in report["regions"] if region["is_stored"]):
        storage = blanks.at(region["base"])
        stays_true = is_known and storage.is_true and not storage.is_blank
        storage.forget()
        storage.content = Content.MADE if stays_true else Content.UNKNOWN
    return report
