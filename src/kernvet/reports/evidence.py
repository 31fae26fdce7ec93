"""A recorded failure as plain lines. It builds no objects, since a record may hold 100,000."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernvet.records.format import Fields
from kernvet.reports import terminal
from kernvet.reports.summary.faults import variables
from kernvet.reports.terminal import LOG_LINES, MAP_MARKS
from kernvet.reports.text import clipped, visible

LOG_WIDTH = 200
KEY = ", ".join(map(" ".join, terminal.MAP_KEY.items()))
_MARKED = str.maketrans("0123456789", MAP_MARKS)


def phrase(config: Mapping[str, Any]) -> str:
    return ", ".join([f"{knob}={value}" for knob, value in config.items()])


def setting(result: Fields) -> list[str]:
    """What the case was run with."""
    cuts = {name: f"{size['used']} of {size['given']}" for name, size in (result.get("reduced") or {}).items()}
    told = {"config": result.get("config"), "env": variables(result), "reduced": cuts}
    return [visible(f"{name:<9}{phrase(values)}") for name, values in told.items() if values]


def cause(found: Fields) -> list[str]:
    when = f"{found['condition']}: {found['failed']} of {found['runs']}" if found["condition"] else "not known"
    free = [f"any      {', '.join(found['irrelevant'])}"] * bool(found["irrelevant"])
    return [*map(visible, [f"when     {when}", f"smallest {phrase(found['smallest'])}", *free])]


def finding(found: Fields) -> list[str]:
    """All but its replay command."""
    return [*map(visible, _finding(found))]


def _finding(found: Fields) -> Iterator[str]:
    replays = f"; failed {found['replays_failed']} of {found['replays']} replays" if found.get("replays") else ""
    yield f"case     {found['case']}{replays}"
    yield f"found    {found['message']}"
    if sizes := found.get("sizes"):
        yield f"sizes    {phrase({size['name']: size['value'] for size in sizes})}"
    for mismatch in found.get("mismatches") or ():
        yield from _mismatch(mismatch)
    yield from (f"{name:<9}{found[name]}" for name in ("pattern", "hint", "saved") if found.get(name))
    log = [line for line in (found.get("log") or "").splitlines() if line.strip()][-LOG_LINES:]
    yield from (f"       | {clipped(line, LOG_WIDTH)}" for line in log)


def _mismatch(mismatch: Fields) -> Iterator[str]:
    if (index := mismatch.get("index")) is not None:
        values = f"exact {float(mismatch['exact']):.9g}, candidate {float(mismatch['actual']):.9g}"
        allowed = "" if mismatch.get("allowed") is None else f", allowed {float(mismatch['allowed']):.2g}"
        yield f"worst    {mismatch['output']}{index or ''}: {values}{allowed}"
    if mismatch.get("pattern"):
        yield f"pattern  {mismatch['pattern']}"
    if rows := mismatch.get("map"):
        yield f"map      {mismatch['map_axes']}; {KEY}"
        yield from (f"         {row.translate(_MARKED)}" for row in rows)
