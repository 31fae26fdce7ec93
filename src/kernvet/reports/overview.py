"""A summary in words: the sentences that every format shares, and the whole of it for a terminal.

A sentence holds none of a user's words, except where it says so.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from kernvet.core.words import counted, listed
from kernvet.records.format import Ending, why_not_run
from kernvet.reports.summary import (
    FAILURES,
    LABELS,
    NOT_RUN,
    OUTCOMES,
    PASSES,
    UNJUDGED,
    Changes,
    Fault,
    Source,
    Summary,
    Tally,
    count,
    verdict_of,
)
from kernvet.reports.terminal import NO_KERNEL, style_of
from kernvet.reports.text import clipped, paragraphs, visible

LISTED = 3  # reasons of one kind, and records and suites that fell short
FAULTS = 5
ROWS = 10
UNCHECKED = "skipped"  # the outcome whose colour it takes
WIDTH = 400  # characters of one line, a replay command aside


class Gap(NamedTuple):
    """Something that the run leaves unchecked."""

    outcome: str
    lead: str
    quoted: str  # a user's words


def headline(summary: Summary) -> str:
    tally, total = summary.tally, summary.tally.total()
    if count(tally, UNJUDGED) == total:
        told = f"nothing was judged, of {counted(total, 'case')}"
    else:
        part, verb = (summary.failures, "failed") if summary.failures else (count(tally, PASSES), "passed")
        told = f"{part:,} of {counted(total, 'case')} {verb}"
    short = any(source.cut_short for source in summary.sources)
    return told + f"; {'a' if len(summary.sources) > 1 else 'the'} run was cut short" * short


def tallied(tally: Mapping[str, int]) -> str:
    return ", ".join(f"{tally[outcome]:,} {LABELS[outcome]}" for outcome in OUTCOMES if tally.get(outcome))


def changed(changes: Changes) -> str:
    none = "no new failure" if changes.complete else "INCOMPLETE, no new failure in what was run"
    new = counted(len(changes.new), "new failure") if changes.new else none
    rest = {"not run": changes.not_run, "still failing": changes.still, "fixed": changes.fixed}
    rest |= {"drifting toward the limit": changes.drifting, "slower": changes.slower}
    return ", ".join([new, *(f"{len(ids):,} {words}" for words, ids in rest.items() if ids)])


def extent(fault: Fault) -> str:
    if not fault.cases:
        return "met only while shrinking"
    new = "" if not fault.new else ", new" if fault.new == fault.cases else f", {fault.new:,} of them new"
    return counted(fault.cases, "case") + new


def stopped(source: Source) -> str:
    """Holds a user's words."""
    if source.ending == Ending.FINISHED:
        return "its last line is torn"
    return why_not_run(source.ending) + (f": {source.message}" if source.message else "")


def gaps(summary: Summary) -> Iterator[Gap]:
    short = [f"{source.path}: {stopped(source)}" for source in summary.sources if source.cut_short]
    yield from _some(NOT_RUN, "Cut short", short, "record")
    yield from _some("skipped", "Skipped whole", summary.skipped_whole, "suite")
    reasons = summary.unjudged()
    for outcome in (*UNJUDGED, "known"):
        alike = [(reason, cases) for kind, reason, cases in reasons if kind == outcome]
        yield from (Gap(outcome, f"{cases:,} {LABELS[outcome]}", reason) for reason, cases in alike[:LISTED])
        if rest := sum(cases for _, cases in alike[LISTED:]):
            yield Gap(outcome, f"{rest:,} {LABELS[outcome]} for other reasons", "")
    if summary.without_kernel:
        yield Gap(UNCHECKED, f"{_passes(summary.without_kernel)} in which {NO_KERNEL}", "")
    for name, passes in summary.limits.most_common():
        yield Gap(UNCHECKED, f"{_passes(passes)} with a limit", name)
    for code, passes, names in summary.left()[:ROWS]:
        yield Gap(UNCHECKED, f"{_passes(passes)} left unchecked", f"{listed(names)} ({code})")


def _passes(count: int) -> str:
    return f"{count:,} {'pass' if count == 1 else 'passes'}"


def _some(outcome: str, lead: str, names: list[str], noun: str) -> Iterator[Gap]:
    yield from (Gap(outcome, lead, name) for name in names[:LISTED])
    if rest := len(names[LISTED:]):
        yield Gap(outcome, f"{lead}: {counted(rest, f'more {noun}')}", "")


def worst_first(tallies: Mapping[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(tallies.items(), key=lambda item: (verdict_of(item[1]).rank, -count(item[1], FAILURES), item[0]))


# The summary for a terminal. As in every report there, the verdict comes last.


def report(summary: Summary) -> Text:
    blocks = [list(_fault(fault)) for fault in summary.faults[:FAULTS]]
    blocks += [_rest(summary, summary.faults[:FAULTS]), [*_table(summary.groups)], [*_table(summary.platforms)]]
    blocks += [[_gap(gap) for gap in gaps(summary)], [closing(summary)]]
    return paragraphs(blocks)


def closing(summary: Summary) -> Text:
    told = " · ".join(filter(None, [headline(summary), tallied(summary.tally), *_reach(summary)]))
    last = Text.assemble((summary.verdict.upper(), style_of(summary.verdict)), f"  {told}")
    if not (changes := summary.changes):
        return last
    return Text("\n").join([_line(f"Against {changes.base}: {changed(changes)}", "bold"), last])


def _reach(summary: Summary) -> Iterator[str]:
    if summary.without_kernel:
        yield f"{NO_KERNEL} in {_passes(summary.without_kernel)}"
    if summary.limits:
        yield f"limits: {', '.join(summary.limits)}"
    if partial := sum(passes for entries, passes in summary.unchecked.items() if entries):
        yield f"something is unchecked in {_passes(partial)}"


def _line(text: str, style: str = "") -> Text:
    return Text(clipped(visible(text), WIDTH), style)


def _fault(fault: Fault) -> Iterator[Text]:
    yield _line(f"{fault.name}: {fault.verdict} ({fault.subject}), {extent(fault)}", "bold red")
    yield from (_line(line) for line in fault.lines())
    if fault.replay:
        yield Text(f"  replay   {visible(fault.replay)}")


def _rest(summary: Summary, shown: Sequence[Fault]) -> list[Text]:
    rest = summary.failures - sum(fault.cases for fault in shown)
    return [Text(f"And {counted(rest, 'more failure')}. --html and --junit list them all.")] * bool(rest)


def _table(tallies: Mapping[str, Tally]) -> Iterator[Text]:
    if len(rows := worst_first(tallies)) < 2:
        return
    for name, tally in rows[:ROWS]:
        verdict = verdict_of(tally)
        yield Text.assemble((f"  {verdict:<13}", style_of(verdict)), _line(name), f": {tallied(tally)}")
    if rest := len(rows[ROWS:]):
        yield Text(f"  and {rest:,} more, none worse")


def _gap(gap: Gap) -> Text:
    return Text.assemble((f"  {gap.lead}", "yellow"), _line(f": {gap.quoted}" if gap.quoted else ""))
