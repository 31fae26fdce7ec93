"""A comparison of two runs, for a person. The verdict comes last, as a word."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.text import Text

from kernvet.core.result import ExitCode
from kernvet.records.diff import Diff
from kernvet.records.format import Ending, Fields, why_not_run
from kernvet.reports.text import paragraphs, plain

LISTED = 20  # under one heading; --json has them all
FEW = 5  # ids for one reason
CLOSING = {
    ExitCode.PASSED: ("PASS", "bold green"),
    ExitCode.FAILED: ("FAIL", "bold red"),
    ExitCode.INCONCLUSIVE: ("INCONCLUSIVE", "bold yellow"),
}


def report(diff: Diff) -> Text:
    def listed(title: str, style: str, ids: Iterable[str], lines: Callable[[Diff, str], Iterable[str]]) -> list[Text]:
        every = list(ids)
        return _section(title, style, len(every), _some(every, lambda id: lines(diff, id), LISTED))

    blocks = [
        [line for side, records in diff.records.items() for line in _records(side, records)],
        [plain(f"{side.upper():<5} {_tally(tally)}") for side, tallies in diff.platforms.items() for tally in tallies],
        listed("Fixed", "bold green", diff.fixed, _fixed),
        listed("Still failing", "bold", sorted(diff.still, key=lambda id: id not in diff.changed), _failing),
        listed("Error nearer the limit", "bold yellow", _by(diff.drifting, "new"), _drifting),
        listed("Slower", "bold yellow", _by(diff.slower, "factor"), _slower),
        _section("Not run", "bold yellow", len(diff.not_run), _not_run(diff)),
        listed("New failures", "bold red", diff.new, _new),
        [_last_line(diff)],
    ]
    return paragraphs(blocks)


def _section(title: str, style: str, count: int, lines: Iterable[str]) -> list[Text]:
    return [plain(f"{title}: {count:,}", style), *(plain(f"  {line}") for line in lines)] if count else []


def _some(items: Sequence[str], lines: Callable[[str], Iterable[str]], most: int, indent: str = "") -> Iterator[str]:
    yield from (indent + line for item in items[:most] for line in lines(item))
    if len(items) > most:
        yield f"{indent}and {len(items) - most:,} more"


def _by(found: dict[str, Fields], key: str) -> list[str]:
    return sorted(found, key=lambda id: -found[id][key])


def _records(side: str, records: Sequence[Fields]) -> Iterator[Text]:
    """Of many, those that fall short come first."""
    for record in sorted(records, key=lambda record: record["ending"] == Ending.FINISHED)[:LISTED]:
        known = record["environment"]
        commit = [str(known["commit"])[:10] + "+changes" * bool(known.get("dirty"))] if known.get("commit") else []
        facts = [record["path"], *commit, *(f"{name} {known[name]}" for name in ("torch", "triton") if known.get(name))]
        yield plain(f"{side.upper():<5} {' · '.join(facts)}", "bold")
        if record["ending"] != Ending.FINISHED:
            message = f": {record['message']}" if record["message"] else ""
            yield plain(f"      {why_not_run(record['ending'])}{message}", "yellow")
    if len(records) > LISTED:
        yield plain(f"{side.upper():<5} and {len(records) - LISTED:,} more", "bold")


def _tally(tally: Fields) -> str:
    counts = ", ".join(f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in tally["verdicts"].items())
    return f"{tally['platform'] or 'no device'}: {counts}"


def _rates(diff: Diff, id: str) -> Iterator[str]:
    for side, tallies in diff.rates.get(id, {}).items():
        for tally in tallies:
            rate = tally["rate"] or {"runs": 0}
            interval = "; fails {count} of {runs} (95% interval {low:.0%} to {high:.0%})" if rate["runs"] > 1 else ""
            yield f"  {side.upper():<6} {_tally(tally)}{interval.format(**rate)}"


def _fixed(diff: Diff, id: str) -> Iterator[str]:
    yield id
    yield from _rates(diff, id)


def _failing(diff: Diff, id: str) -> Iterator[str]:
    failure = diff.failures[id]
    change = diff.changed.get(id) or failure
    now = f"{change['new']}, was {change['base'] or 'not judged'}" if change["new"] != change["base"] else change["new"]
    yield f"{id}  {now}"
    yield from _rates(diff, id)


def _new(diff: Diff, id: str) -> Iterator[str]:
    yield from _failing(diff, id)
    if (failure := diff.failures[id])["message"]:
        yield f"  {failure['probe']}: {failure['message']}"
        yield f"  replay {failure['replay']}"


def _drifting(diff: Diff, id: str) -> Iterator[str]:
    yield "{}  from {base:.2f} to {new:.2f} of the allowance".format(id, **diff.drifting[id])


def _slower(diff: Diff, id: str) -> Iterator[str]:
    yield "{}  {factor:.2f} times slower: its speedup fell from {base:.3g} to {new:.3g}".format(id, **diff.slower[id])


def _not_run(diff: Diff) -> Iterator[str]:
    by_reason = defaultdict(list)
    for id, reason in diff.why.items():
        by_reason[reason].append(id)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    for reason, ids in groups[:LISTED]:
        yield reason
        yield from _some(ids, lambda id: [id], FEW, "  ")
    if rest := sum(len(ids) for _, ids in groups[LISTED:]):
        yield f"and {rest:,} for other reasons"


def _last_line(diff: Diff) -> Text:
    counts = {"new": diff.new, "fixed": diff.fixed, "still failing": diff.still, "not run": diff.not_run}
    told = ", ".join(f"{len(ids):,} {words}" for words, ids in counts.items())
    limits = {"a run of NEW was cut short": diff.cut_short, "NEW judged nothing": not diff.judged}
    return Text.assemble(CLOSING[diff.exit_code], "  ", " · ".join([told, *(w for w, so in limits.items() if so)]))
