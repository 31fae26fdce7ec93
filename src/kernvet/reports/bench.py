"""auto_bench's three lines, which scripts parse, and what else a person should know."""

import math
import re
from collections.abc import Collection, Iterator

from kernvet.core.result import Finding, Result, Verdict
from kernvet.records.row import LEFT_OUT
from kernvet.reports import speed
from kernvet.reports.evidence import unchecked
from kernvet.reports.text import plain

# What scripts search for, which a candidate could put in an error's message.
MARKERS = re.compile(r"PASS|Summary:|\b(?:v[01]|speedup)=|\d passed")


def lines(result: Result) -> list[str]:
    passed = int(result.verdict is Verdict.PASS)
    first = _pass(result) if passed else _fail(result)
    return [first, "", f"Summary: {passed} passed, {1 - passed} failed, 1 total."]


def _pass(result: Result) -> str:
    """A time that was not measured is NaN: it parses as a float, and is faster than nothing."""
    timed = result.speedup
    v0, v1 = (timed.reference_seconds, timed.candidate_seconds) if timed else (math.nan, math.nan)
    return f"PASS accuracy; v0={v0 * 1e3:.6f} ms, v1={v1 * 1e3:.6f} ms, speedup={v0 / v1:.3f}x"


def _fail(result: Result) -> str:
    return f"FAIL {result.verdict}: {_harmless(result.findings[0].message if result.findings else result.reason or '')}"


def remarks(result: Result, warnings: Collection[str], *, tracebacks: bool) -> Iterator[str]:
    """For standard error, which scripts often read together with the output."""
    for found in result.findings[:1]:
        yield from map(_harmless, _evidence(found, tracebacks))
        yield plain(f"replay: {found.replay}").plain
    yield from map(_harmless, _notes(result, warnings))


def _evidence(found: Finding, tracebacks: bool) -> Iterator[str]:
    yield from found.log.splitlines() if tracebacks else ()
    for worst in found.mismatches:
        if worst.index is not None:
            yield f"worst: {worst.output} at {list(worst.index)} is {worst.actual:.9g}, and should be {worst.exact:.9g}"
    if found.hint:
        yield f"hint: {found.hint}"


def _notes(result: Result, warnings: Collection[str]) -> Iterator[str]:
    if result.speedup:
        yield ": ".join(next(speed.lines(result.speedup)))
    elif result.verdict is Verdict.PASS:
        yield from (f"warning: not timed: {probe.summary}" for probe in result.probes if probe.probe == "timing")
    left = [each.message for each in result.unchecked if each.code not in LEFT_OUT]  # bench itself left those out
    yield from (f"note: unchecked: {text}" for text in unchecked(left))
    for note in (note for note in result.notes if note != result.reason):
        yield f"{'warning' if note in warnings else 'note'}: {note}"


def _harmless(text: str) -> str:
    return MARKERS.sub(lambda found: f"{found[0][:-1]}_{found[0][-1]}", " ".join(plain(text).plain.splitlines()))
