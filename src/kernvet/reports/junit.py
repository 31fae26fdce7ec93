"""JUnit XML. Only a pass is a bare test case: what could not be judged, or was not run, is an error."""

import math
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape

from kernvet.reports import evidence
from kernvet.reports.summary import wording
from kernvet.reports.summary.faults import FAILURES, INTERPRETED, LABELS, NOT_RUN, PASSES, REDUCED, Case, Fault
from kernvet.reports.summary.totals import Summary, Tally, count
from kernvet.reports.text import clipped, visible

ERRORS, SKIPS = (NOT_RUN, "inconclusive"), ("skipped", "known")
TAGS = dict.fromkeys(FAILURES, "failure") | dict.fromkeys(ERRORS, "error") | dict.fromkeys(SKIPS, "skipped")
MESSAGE = 1_000  # characters in an attribute; the element's text has all of it
SPAN = 2**20  # bytes read back at once


@dataclass
class _Suite:
    tally: Tally = field(default_factory=Counter)
    seconds: float = 0.0
    platform: str = ""
    spans: list[list[int]] = field(default_factory=list)  # where its cases start and end in the spool


class JUnit:
    """A suite's counts come before its cases, so those wait on disk."""

    def __init__(self) -> None:
        self._suites: dict[tuple[int | None, str], _Suite] = {}
        self._spool, self._end = tempfile.TemporaryFile(buffering=SPAN), 0  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def add(self, case: Case, platform: str, fault: Fault | None, new: bool) -> None:
        seconds = float(case.fields.get("seconds") or 0)
        suite = self._enter(case, case.record, seconds if math.isfinite(seconds) else 0.0)
        suite.platform = suite.platform or platform

    def pieces(self, summary: Summary) -> Iterator[str]:
        for case in _shortfalls(summary):
            self._enter(case, None, 0.0)
        suites = self._suites.values()
        total = sum((suite.tally for suite in suites), Counter[str]())
        yield '<?xml version="1.0" encoding="UTF-8"?>\n'
        yield f'<testsuites name="kernvet" {_counts(total, sum(suite.seconds for suite in suites))}>\n'
        for (record, name), suite in self._suites.items():
            several = record is not None and len(summary.sources) > 1
            yield from self._suite(f"{name} ({summary.sources[record or 0].path})" if several else name, suite)
        yield "</testsuites>\n"

    def _enter(self, case: Case, record: int | None, seconds: float) -> _Suite:
        suite = self._suites.get((record, case.group)) or self._suites.setdefault((record, case.group), _Suite())
        suite.tally[case.outcome] += 1
        suite.seconds += seconds
        start, spans = self._end, suite.spans
        self._end += self._spool.write(_case(case, seconds).encode())
        if spans and spans[-1][1] == start and start - spans[-1][0] < SPAN:
            spans[-1][1] = self._end
        else:
            spans.append([start, self._end])
        return suite

    def _suite(self, name: str, suite: _Suite) -> Iterator[str]:
        yield f'<testsuite name="{_text(name)}" {_counts(suite.tally, suite.seconds)}>\n<properties>'
        told = {"platform": suite.platform, **{f"{kind}_passes": suite.tally[kind] for kind in (REDUCED, INTERPRETED)}}
        yield from (f'<property name="{name}" value="{_text(str(value))}"/>' for name, value in told.items())
        yield "</properties>\n"
        for start, end in suite.spans:
            self._spool.seek(start)
            yield self._spool.read(end - start).decode()
        yield "</testsuite>\n"


def _shortfalls(summary: Summary) -> Iterator[Case]:
    """What is wrong with the run, and not with any one case, is a test case of its own."""
    told = [(f"{source.path} is complete", wording.stopped(source)) for source in summary.sources if source.cut_short]
    told += [(f"{name} is judged", "every case was skipped") for name in summary.skipped_whole]
    if summary.changes and (missing := summary.changes.not_run):
        told += [(f"all is compared with {summary.changes.base}", f"{len(missing):,} not run, such as {missing[0]}")]
    if not told and set(summary.tally) <= {"skipped"}:
        told = [("something is judged", wording.headline(summary))]
    return (Case(name, "inconclusive", message, "kernvet", 0, {}) for name, message in told)


@lru_cache(maxsize=64)  # each case repeats its suite's name
def _text(text: str) -> str:
    return escape(visible(text))


def _counts(tally: Tally, seconds: float) -> str:
    failures, errors, skipped = (count(tally, outcomes) for outcomes in (FAILURES, ERRORS, SKIPS))
    return f'tests="{tally.total()}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{seconds:.3f}"'


def _case(case: Case, seconds: float) -> str:
    start = f'<testcase classname="{_text(case.group)}" name="{_text(case.id)}" time="{seconds:.3f}"'
    label = LABELS[case.outcome]
    if case.outcome in PASSES:
        return f"{start}/>\n" if case.outcome == "pass" else f"{start}><system-out>{label}</system-out></testcase>\n"
    tag, message = TAGS[case.outcome], _text(clipped(f"{label}: {case.message}", MESSAGE))
    body = escape("\n".join(_lines(case)), quote=False)
    return f'{start}><{tag} type="{label}" message="{message}">{body}</{tag}></testcase>\n'


def _lines(case: Case) -> list[str]:
    fields = case.fields
    lines = [] if case.outcome in FAILURES and fields.get("findings") else [visible(case.message)]
    lines += evidence.setting(fields)
    for found in fields.get("findings") or ():
        lines += ["", *evidence.finding(found), visible(f"replay   {found['replay']}")]
    if cause := fields.get("cause"):
        lines += ["", *evidence.cause(cause), visible(f"replay   {cause['replay']}")]
    return lines
