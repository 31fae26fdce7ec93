"""A failure's evidence and what a result leaves unchecked, as the terminal, JUnit and Markdown all show them.

These take a result's JSON fields and build no objects of it, since a record may hold 100,000.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import dropwhile, groupby
from typing import Any

from kernvet.core.case import ONLY
from kernvet.core.result import Code
from kernvet.problems.pair import UNSET
from kernvet.records.format import Fields
from kernvet.reports.text import Line, clipped, labelled

INDENT = "    "
MAP_MARKS = ".++++xxxx#"  # by digit. ASCII, so that a log and a terminal without UTF-8 show the same
MAP_KEY = {".": "none wrong", "+": "up to half", "x": "most", "#": "all"}
EVEN = 2  # digits: a map with errors everywhere, and no more contrast than this, shows only scatter
LOG_LINES, LOG_WIDTH = 8, 200
MOST_UNCHECKED, UNCHECKED_WIDTH = 8, 240  # lines, and characters of one; --json has it all
BLANK: Line = ()
_MARKED = str.maketrans("0123456789", MAP_MARKS)


def phrase(config: Mapping[str, Any]) -> str:
    return ", ".join([f"{knob}={value}" for knob, value in config.items()])


def variables(result: Fields) -> dict[str, str]:
    return {name: UNSET if value is None else value for name, value in (result.get("environment") or {}).items()}


def setting(result: Fields) -> list[Line]:
    """What the case was run with."""
    cuts = {name: f"{size['used']} of {size['given']}" for name, size in (result.get("reduced") or {}).items()}
    told = {"config": result.get("config"), "env": variables(result), "reduced": cuts}
    return [labelled(name, phrase(values)) for name, values in told.items() if values]


def cause(found: Fields, unknown: str = "not known") -> Iterator[Line]:
    masked = f", and {found['masked']} more that had another fault" if found.get("masked") else ""
    condition = found["condition"] and f"{found['condition']}: {found['failed']} of {found['runs']}{masked}"
    yield labelled("when", condition or unknown)
    yield labelled("smallest", phrase(found["smallest"]))
    if found["irrelevant"]:
        yield labelled("any", f"{', '.join(found['irrelevant'])}: it fails at each value tried")


def finding(found: Fields, *, replay: bool = True) -> Iterator[Line]:
    sizes, mismatches = found.get("sizes") or (), found.get("mismatches") or ()
    replays = f"; failed {found['replays_failed']} of {found['replays']} replays" if found.get("replays") else ""
    shrunk = sizes or ONLY in found["case"]
    yield ((f"{'Smallest failing' if shrunk else 'Failing'} case ({found['case']}{replays})", "bold"),)
    width = max((len(size["name"]) for size in sizes), default=0)
    yield from (((f"  {size['name']:<{width}}  {size['value']:<5}  ", ""), (tried(size), "dim")) for size in sizes)
    yield ((f"  {found['message']}", ""),)
    for mismatch in mismatches:
        yield from _worst(mismatch)
    log = [line for line in (found.get("log") or "").splitlines() if line.strip()][-LOG_LINES:]
    log = [*dropwhile(lambda line: not line.strip(" ^~|"), log)]  # marks under a line that was cut off
    yield from (((f"{INDENT}| {clipped(line, LOG_WIDTH)}", "dim"),) for line in log)
    yield BLANK
    yield from (labelled("pattern", pattern) for pattern in patterns(found))
    names = ("hint", "replay", "saved") if replay else ("hint", "saved")
    yield from (labelled(name, str(found[name])) for name in names if found.get(name))


def tried(size: Fields) -> str:
    passes, fails = (", ".join(map(str, size[name])) for name in ("passes", "fails"))
    return f"passes at {passes}; fails at {fails}" if passes else "any value tried" * (len(size["fails"]) > 1)


def patterns(found: Fields) -> list[str]:
    """What the failing sizes have in common, and then the wrong elements of each output."""
    mismatches = found.get("mismatches") or ()
    of_outputs = [f"{m['output']}: " * (len(mismatches) > 1) + m["pattern"] for m in mismatches if m.get("pattern")]
    return [str(found["pattern"]), *of_outputs] if found.get("pattern") else of_outputs


def _worst(mismatch: Fields) -> Iterator[Line]:
    if (index := mismatch.get("index")) is None:
        return
    yield BLANK
    yield ((f"  worst element of {mismatch['output']}" + (f", at {list(index)}" if index else ""), ""),)
    yield ((f"{INDENT}exact      {float(mismatch['exact']):.9g}", ""),)
    yield ((f"{INDENT}candidate  {float(mismatch['actual']):.9g}", ""),)
    if (allowed := mismatch.get("allowed")) is not None:
        yield (f"{INDENT}allowed    {float(allowed):<9.2g} ", ""), (mismatch.get("basis", ""), "dim")
    if drawn := error_map(mismatch):
        yield from (BLANK, *drawn)


def error_map(mismatch: Fields) -> list[Line]:
    """Where in an output the wrong elements are, with a legend; nothing if it would say nothing."""
    digits = set(map(int, set("".join(mismatch.get("map") or ()))))
    if len(digits) < 2 or (min(digits) > 0 and max(digits) - min(digits) <= EVEN):
        return []
    marks = {MAP_MARKS[digit] for digit in digits}
    key = "  ".join(f"{mark} {meaning}" for mark, meaning in MAP_KEY.items() if mark in marks)
    drawn = [((INDENT, ""), *_runs(row.translate(_MARKED))) for row in mismatch["map"]]
    return [*drawn, ((INDENT + mismatch["map_axes"], "dim"),), ((INDENT + key, "dim"),)]


def _runs(row: str) -> list[tuple[str, str]]:
    return [("".join(run), "dim" if right else "red") for right, run in groupby(row, ".".__eq__)]


def limit(name: str, message: str) -> str:
    return clipped(f"{name}: {message}", UNCHECKED_WIDTH)


def unchecked(messages: Iterable[str]) -> Iterator[str]:
    told = [*dict.fromkeys(messages)]
    shown = told if len(told) <= MOST_UNCHECKED else told[: MOST_UNCHECKED - 1]
    yield from (clipped(line, UNCHECKED_WIDTH) for line in shown)
    if rest := len(told) - len(shown):
        yield f"and {rest} more, which --json lists"


def subject_of(code: str, probe: str | None) -> str:
    """What to call something unchecked."""
    return "the given size" if code == Code.GIVEN_SIZE else probe or "other cases"
