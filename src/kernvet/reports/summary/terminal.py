"""The summary for a terminal. As in every report there, the verdict comes last."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from kernvet.reports.summary import wording
from kernvet.reports.summary.faults import Fault
from kernvet.reports.summary.totals import Summary, Tally, verdict_of
from kernvet.reports.terminal import paragraphs, style_of
from kernvet.reports.text import clipped, visible
from kernvet.words import counted

FAULTS = 5
ROWS = 10
WIDTH = 400  # characters of one line, a replay command aside


def report(summary: Summary) -> Text:
    blocks = [list(_fault(fault)) for fault in summary.faults[:FAULTS]]
    blocks += [_rest(summary, summary.faults[:FAULTS]), [*_table(summary.groups)], [*_table(summary.platforms)]]
    blocks += [[_gap(gap) for gap in wording.gaps(summary)], [closing(summary)]]
    return paragraphs(blocks)


def closing(summary: Summary) -> Text:
    told = " · ".join(filter(None, [wording.headline(summary), wording.tallied(summary.tally)]))
    last = Text.assemble((summary.verdict.upper(), style_of(summary.verdict)), f"  {told}")
    if not (changes := summary.changes):
        return last
    return Text("\n").join([_line(f"Against {changes.base}: {wording.changed(changes)}", "bold"), last])


def _line(text: str, style: str = "") -> Text:
    return Text(clipped(visible(text), WIDTH), style)


def _fault(fault: Fault) -> Iterator[Text]:
    yield _line(f"{fault.name}: {fault.verdict} ({fault.subject}), {wording.extent(fault)}", "bold red")
    yield from (_line(f"  {line}") for line in fault.lines())
    if fault.replay:
        yield Text(f"  replay   {visible(fault.replay)}")


def _rest(summary: Summary, shown: Sequence[Fault]) -> list[Text]:
    rest = summary.failures - sum(fault.cases for fault in shown)
    return [Text(f"And {counted(rest, 'more failure')}. --html and --junit list them all.")] * bool(rest)


def _table(tallies: Mapping[str, Tally]) -> Iterator[Text]:
    if len(rows := wording.worst_first(tallies)) < 2:
        return
    for name, tally in rows[:ROWS]:
        verdict = verdict_of(tally)
        yield Text.assemble((f"  {verdict:<13}", style_of(verdict)), _line(name), f": {wording.tallied(tally)}")
    if rest := len(rows[ROWS:]):
        yield Text(f"  and {rest:,} more, none worse")


def _gap(gap: wording.Gap) -> Text:
    return Text.assemble((f"  {gap.lead}", "yellow"), _line(f": {gap.quoted}" if gap.quoted else ""))
