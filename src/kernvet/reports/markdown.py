"""A comment for a pull request: of bounded size, worst first. A user's words are always code, which links nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kernvet.core.words import counted
from kernvet.reports import overview
from kernvet.reports.summary import Case, Changes, Fault, Summary, Tally, verdict_of
from kernvet.reports.text import clipped, visible

BYTES = 60_000  # a comment on GitHub holds 65,536 characters
FAULTS, OPEN = 20, 3  # those told, and of them those whose evidence is unfolded
ROWS = 15
NAME, LINE, LINES, COMMAND = 120, 300, 40, 4_000  # the most of each
MARKER = "<!-- kernvet report -->"  # lets a CI job find its last comment, and edit it
BACKTICKS = re.compile("`+")


class Markdown:
    def add(self, case: Case, fault: Fault | None, new: bool) -> None:
        """The summary holds all that is told."""

    def pieces(self, summary: Summary) -> Iterator[str]:
        head = [MARKER, *_head(summary), *_gaps(summary)]
        tail = [*_table("suite or problem", summary.groups), *_table("platform", summary.platforms), _origin(summary)]
        room = BYTES - sum(map(_size, [*head, *tail, _rest(summary.failures)]))
        yield "\n\n".join([*head, *_faults(summary, room), *tail]) + "\n"


def _code(text: str, most: int = NAME) -> str:
    text = clipped(visible(text), most).strip() or "?"
    fence = "`" * (_backticks(text) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(lines: Sequence[str], language: str) -> str:
    body = "\n".join(lines)
    fence = "`" * max(3, _backticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def _backticks(text: str) -> int:
    return max(map(len, BACKTICKS.findall(text)), default=0)


def _size(block: str) -> int:
    return len(block.encode()) + 2


def _head(summary: Summary) -> Iterator[str]:
    verdict = f"{summary.verdict.upper()}, {overview.headline(summary)}"
    if changes := summary.changes:
        yield f"## kernvet: {overview.changed(changes)}"
        yield f"Against {_code(changes.base)}. This run: **{verdict}**."
    else:
        yield f"## kernvet: {verdict}"
    if summary.tally:
        yield f"{overview.tallied(summary.tally)}."


def _gaps(summary: Summary) -> Iterator[str]:
    lines = [f"- **{gap.lead}**" + f": {_code(gap.quoted)}" * bool(gap.quoted) for gap in overview.gaps(summary)]
    if lines := [*(_listed(summary.changes) if summary.changes else ()), *lines]:
        yield "\n".join(lines)


def _listed(changes: Changes) -> Iterator[str]:
    lists = {"New": changes.new, "Not run": changes.not_run, "Fixed": changes.fixed}
    lists |= {"Drifting": changes.drifting, "Slower": changes.slower}
    for title, ids in lists.items():
        if ids:
            rest = len(ids[overview.LISTED :])
            yield f"- **{title}**: {', '.join(map(_code, ids[: overview.LISTED]))}" + f" and {rest:,} more" * bool(rest)


def _faults(summary: Summary, room: int) -> Iterator[str]:
    rest = summary.failures
    for at, fault in enumerate(summary.faults[:FAULTS]):
        old = bool(summary.changes and fault.cases) and not fault.new
        block = "\n\n".join(_fault(fault, old, unfolded=at < OPEN and not old))
        if (room := room - _size(block)) < 0:
            break
        rest -= fault.cases
        yield block
    if rest:
        yield _rest(rest)


def _rest(failures: int) -> str:
    return f"**And {counted(failures, 'more failure')}.** The HTML and JUnit reports list them all."


def _fault(fault: Fault, old: bool, unfolded: bool) -> Iterator[str]:
    extent = overview.extent(fault) + ", not new" * old
    yield f"### {_code(fault.name)}: {_code(fault.verdict)} ({_code(fault.subject)}), {extent}"
    if (cause := fault.cause) and cause["condition"]:
        yield f"When {_code(str(cause['condition']), LINE)}"
    elif fault.example:
        yield _code(fault.example.message, LINE)
    yield f"<details{' open' * unfolded}><summary>Evidence and replay</summary>"
    lines = [clipped(line, LINE) for line in fault.lines()]
    yield _block(lines[:LINES] + ["..."] * (len(lines) > LINES), "text")
    if command := visible(fault.replay or ""):  # part of a command would replay another case
        yield _block([command], "sh") if len(command) <= COMMAND else "The replay command is too long for a comment."
    yield "</details>"


def _table(noun: str, tallies: Mapping[str, Tally]) -> Iterator[str]:
    if len(rows := overview.worst_first(tallies)) < 2:
        return
    lines = [f"| {noun} | verdict | cases |", "|---|---|---|"]
    for name, tally in rows[:ROWS]:
        cell = _code(name).replace("|", r"\|")
        lines.append(f"| {cell} | {verdict_of(tally)} | {overview.tallied(tally)} |")
    yield "\n".join(lines + [f"| and {len(rows) - ROWS:,} more | none worse | |"] * (len(rows) > ROWS))


def _origin(summary: Summary) -> str:
    records = _code(summary.sources[0].path) if len(summary.sources) == 1 else f"{len(summary.sources):,} records"
    platform = [f"on {_code(name)}" for name in summary.platforms if name and len(summary.platforms) == 1]
    commits = {str(source.header["environment"].get("commit") or "")[:10] for source in summary.sources} - {""}
    at = [f"at {_code(min(commits))}" if len(commits) == 1 else f"at {len(commits)} commits"] * bool(commits)
    return f"From {', '.join([records, *at, *platform])}."
