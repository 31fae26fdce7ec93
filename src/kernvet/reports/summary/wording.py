"""The sentences that every format shares. None holds a user's words, except where it says so."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kernvet.records.format import Ending, why_not_run
from kernvet.reports.summary.cases import FAILURES, LABELS, NOT_RUN, OUTCOMES, PASSES, UNJUDGED
from kernvet.reports.summary.faults import Fault
from kernvet.reports.summary.totals import Changes, Source, Summary, Tally, count, verdict_of
from kernvet.words import counted

LISTED = 3  # reasons of one kind, and records and suites that fell short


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


def _some(outcome: str, lead: str, names: list[str], noun: str) -> Iterator[Gap]:
    yield from (Gap(outcome, lead, name) for name in names[:LISTED])
    if rest := len(names[LISTED:]):
        yield Gap(outcome, f"{lead}: {counted(rest, f'more {noun}')}", "")


def worst_first(tallies: Mapping[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(tallies.items(), key=lambda item: (verdict_of(item[1]).rank, -count(item[1], FAILURES), item[0]))
