"""JUnit XML. What could not be judged, or was not run, is an error; and a pass says how far it reaches."""

import math
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape

from kernvet.reports import evidence, overview
from kernvet.reports.summary import (
    FAILURES,
    INTERPRETED,
    LABELS,
    NOT_RUN,
    PASSES,
    REDUCED,
    Case,
    Fault,
    Summary,
    Tally,
    count,
)
from kernvet.reports.terminal import NO_KERNEL
from kernvet.reports.text import bare, clipped, labelled, visible

ERRORS, SKIPS = (NOT_RUN, "inconclusive"), ("skipped", "known")
TAGS = dict.fromkeys(FAILURES, "failure") | dict.fromkeys(ERRORS, "error") | dict.fromkeys(SKIPS, "skipped")
MESSAGE = 1_000  # characters in an attribute; the element's text has all of it
RUN = "kernvet"  # the test suite that holds what is wrong with the run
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

    def add(self, case: Case, fault: Fault | None, new: bool) -> None:
        row, seconds = case.row, float(case.fields.get("seconds") or 0)
        seconds = seconds if math.isfinite(seconds) else 0.0
        element = _element(row.group, row.id, seconds, _inside(case))
        suite = self._enter((case.record, row.group), case.outcome, seconds, element)
        suite.platform = suite.platform or row.platform

    def pieces(self, summary: Summary) -> Iterator[str]:
        for name, message in _shortfalls(summary):
            inside = _outcome("inconclusive", message, [visible(message)])
            self._enter((None, RUN), "inconclusive", 0.0, _element(RUN, name, 0.0, inside))
        suites = self._suites.values()
        total = sum((suite.tally for suite in suites), Counter[str]())
        yield '<?xml version="1.0" encoding="UTF-8"?>\n'
        yield f'<testsuites name="kernvet" {_counts(total, sum(suite.seconds for suite in suites))}>\n'
        for (record, name), suite in self._suites.items():
            several = record is not None and len(summary.sources) > 1
            yield from self._suite(f"{name} ({summary.sources[record or 0].path})" if several else name, suite)
        yield "</testsuites>\n"

    def _enter(self, key: tuple[int | None, str], outcome: str, seconds: float, element: str) -> _Suite:
        suite = self._suites.get(key) or self._suites.setdefault(key, _Suite())
        suite.tally[outcome] += 1
        suite.seconds += seconds
        start, spans = self._end, suite.spans
        self._end += self._spool.write(element.encode())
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


def _shortfalls(summary: Summary) -> list[tuple[str, str]]:
    """What is wrong with the run, and not with any one case, is a test case of its own."""
    told = [(f"{source.path} is complete", overview.stopped(source)) for source in summary.sources if source.cut_short]
    told += [(f"{name} is judged", "every case was skipped") for name in summary.skipped_whole]
    if summary.changes and (missing := summary.changes.not_run):
        told += [(f"all is compared with {summary.changes.base}", f"{len(missing):,} not run, such as {missing[0]}")]
    if not told and set(summary.tally) <= {"skipped"}:
        told = [("something is judged", overview.headline(summary))]
    return told


@lru_cache(maxsize=64)  # each case repeats its suite's name
def _text(text: str) -> str:
    return escape(visible(text))


def _counts(tally: Tally, seconds: float) -> str:
    failures, errors, skipped = (count(tally, outcomes) for outcomes in (FAILURES, ERRORS, SKIPS))
    return f'tests="{tally.total()}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{seconds:.3f}"'


def _element(group: str, name: str, seconds: float, inside: str) -> str:
    start = f'<testcase classname="{_text(group)}" name="{_text(name)}" time="{seconds:.3f}"'
    return f"{start}>{inside}</testcase>\n" if inside else f"{start}/>\n"


def _inside(case: Case) -> str:
    messages = (each["message"] for each in case.fields.get("unchecked") or ())
    left = [visible(f"unchecked: {text}") for text in evidence.unchecked(messages)]
    for each in case.fields.get("limits") or ():
        left += [visible(f"limit: {evidence.limit(each['name'], each['message'])}"), visible(f"  {each['replay']}")]
    if case.outcome not in PASSES:
        return _outcome(case.outcome, case.message, _evidence(case) + left)
    reach = [LABELS[case.outcome]] * (case.outcome != "pass") + [NO_KERNEL] * (case.row.kernel_ran is False) + left
    return f"<system-out>{_body(reach)}</system-out>" if reach else ""


def _outcome(outcome: str, message: str, lines: list[str]) -> str:
    tag, label = TAGS[outcome], LABELS[outcome]
    return f'<{tag} type="{label}" message="{_text(clipped(f"{label}: {message}", MESSAGE))}">{_body(lines)}</{tag}>'


def _body(lines: list[str]) -> str:
    return escape("\n".join(lines), quote=False)


def _evidence(case: Case) -> list[str]:
    lines = evidence.setting(case.fields)
    for found in case.fields.get("findings") or ():
        lines += [evidence.BLANK, *evidence.finding(found)]
    if cause := case.fields.get("cause"):
        lines += [evidence.BLANK, *evidence.cause(cause), labelled("replay", str(cause["replay"]))]
    return [visible(case.message)] * (not (case.outcome in FAILURES and case.row.failure)) + [*map(bare, lines)]
