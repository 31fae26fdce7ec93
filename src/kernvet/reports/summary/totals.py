"""The summary: what was found, and what was not looked at."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kernvet.core.result import BadInput, ExitCode, Verdict
from kernvet.records.diff import Diff
from kernvet.records.format import Ending, Fields
from kernvet.records.reader import MALFORMED, Record
from kernvet.records.row import FAULTY
from kernvet.reports.summary.faults import (
    FAILURES,
    INTERPRETED,
    NOT_RUN,
    OUTCOMES,
    PASSES,
    REDUCED,
    UNJUDGED,
    Case,
    Fault,
    Faults,
    case_of,
    entries,
)

Tally = Counter[str]  # cases by outcome


@dataclass(frozen=True)
class Source:
    """A record, without its cases."""

    path: str
    header: Fields
    ending: str | None
    message: str | None
    torn: bool

    @property
    def cut_short(self) -> bool:
        return self.torn or self.ending != Ending.FINISHED


@dataclass(frozen=True)
class Changes:
    """The ids that `kernvet diff` lists."""

    base: str
    new: Sequence[str]
    fixed: Sequence[str]
    still: Sequence[str]
    not_run: Sequence[str]
    drifting: Sequence[str]
    slower: Sequence[str]
    complete: bool  # whether "no new failure" would speak for the whole of both runs

    @classmethod
    def of(cls, base: str, diff: Diff) -> "Changes":
        ids = diff.new, diff.fixed, diff.still, diff.not_run, list(diff.drifting), list(diff.slower)
        return cls(base, *ids, complete=diff.exit_code is ExitCode.PASSED)


@dataclass
class Summary:
    changes: Changes | None = None
    sources: list[Source] = field(default_factory=list)
    groups: dict[str, Tally] = field(default_factory=dict)  # by suite or problem
    platforms: dict[str, Tally] = field(default_factory=dict)
    suites: set[str] = field(default_factory=set)  # the groups that are suites
    reasons: Counter[tuple[str, str]] = field(default_factory=Counter)  # by outcome and reason
    faults: list[Fault] = field(default_factory=list)  # worst first
    tally: Tally = field(default_factory=Counter)

    @property
    def failures(self) -> int:
        return count(self.tally, FAILURES)

    @property
    def skipped_whole(self) -> list[str]:
        return [name for name, tally in self.groups.items() if name in self.suites and set(tally) == {"skipped"}]

    @property
    def verdict(self) -> Verdict:
        """What was cut short, or judged nothing, has shown nothing."""
        verdict = verdict_of(self.tally)
        missing = self.changes and self.changes.not_run
        short = missing or self.skipped_whole or any(source.cut_short for source in self.sources)
        return Verdict.INCONCLUSIVE if short and not verdict.failed else verdict

    def unjudged(self) -> list[tuple[str, str, int]]:
        """Outcome, reason and count; worst and most first."""
        return sorted(((*key, n) for key, n in self.reasons.items()), key=lambda r: (OUTCOMES.index(r[0]), -r[2]))

    def to_json(self) -> dict[str, Any]:
        tally, changes = self.tally, self.changes
        return {
            "verdict": self.verdict.value,
            "cases": tally.total(),
            "verdicts": {v.value: count(tally, PASSES) if v is Verdict.PASS else tally[v] for v in Verdict},
            "passes": {"full": tally["pass"], REDUCED: tally[REDUCED], INTERPRETED: tally[INTERPRETED]},
            "not_run": tally[NOT_RUN],
            "faults": [_fault(fault) for fault in self.faults],
            "records": [{"path": s.path, "ending": s.ending, "cut_short": s.cut_short} for s in self.sources],
            "base": changes and {name: len(getattr(changes, name)) for name in ("new", "fixed", "still", "not_run")},
        }


def count(tally: Mapping[str, int], outcomes: Iterable[str]) -> int:
    return sum(tally.get(outcome, 0) for outcome in outcomes)


def verdict_of(tally: Tally) -> Verdict:
    if failed := [outcome for outcome in FAILURES if tally[outcome]]:
        return Verdict(failed[0])
    if tally[NOT_RUN] or tally["inconclusive"] or count(tally, UNJUDGED) == tally.total():
        return Verdict.INCONCLUSIVE
    return Verdict.PASS if count(tally, PASSES) else Verdict.KNOWN


def _fault(fault: Fault) -> dict[str, Any]:
    example = fault.example
    return {
        "verdict": fault.verdict,
        "cases": fault.cases,
        "id": example and example.id,
        "message": example and example.message,
        "condition": fault.cause and fault.cause["condition"],
        "replay": fault.replay,
    }


# The one pass. It holds a record at a time, and of that a result at a time.


class Report(Protocol):
    def add(self, case: Case, platform: str, fault: Fault | None, new: bool) -> None: ...

    def pieces(self, summary: Summary) -> Iterator[str]:
        """The file, once every case is in."""


def gather(records: Iterable[Record], reports: Sequence[Report] = (), changes: Changes | None = None) -> Summary:
    gathering = _Gathering(reports, changes)
    for record in records:
        gathering.read(record)
        del record  # its plan is large, and the next is about to be read
    return gathering.close()


class _Gathering:
    def __init__(self, reports: Sequence[Report], changes: Changes | None) -> None:
        self.reports, self.summary, self.faults = reports, Summary(changes), Faults()
        self.new = frozenset(changes.new if changes else ())
        self.counts = Counter[tuple[str, bool, str, str]]()
        self._platform: tuple[Fields | None, str] = None, ""  # the last, since the next is nearly always the same

    def read(self, record: Record) -> None:
        sources, part = self.summary.sources, "a cause"
        try:
            self.faults.begin(record)
            for fields in entries(record):
                part = fields["id"]
                self._add(case_of(fields, len(sources)))
        except (*MALFORMED, IndexError, OverflowError):
            raise BadInput(
                f"{record.path} is damaged: {part} has a field that is missing or of another type."
            ) from None
        sources.append(
            Source(record.path, record.header, record.ending, (record.end or {}).get("message"), record.torn)
        )

    def close(self) -> Summary:
        summary = self.summary
        for (group, is_suite, platform, outcome), count in self.counts.items():
            summary.tally[outcome] += count
            summary.groups.setdefault(group, Counter())[outcome] += count
            summary.suites.update([group] * is_suite)
            if outcome != NOT_RUN:
                summary.platforms.setdefault(platform, Counter())[outcome] += count
        summary.faults = self.faults.worst_first()
        return summary

    def _add(self, case: Case) -> None:
        platform, fault = self._named(case.fields.get("platform")), None
        new = case.id in self.new and case.outcome in FAULTY
        self.counts[case.group, bool(case.fields.get("suite")), platform, case.outcome] += 1
        if case.outcome in FAILURES:
            fault = self.faults.add(case, new)
        elif case.outcome not in PASSES:
            self.summary.reasons[case.outcome, case.message] += 1
        for report in self.reports:
            report.add(case, platform, fault, new)

    def _named(self, platform: Fields | None) -> str:
        if platform != self._platform[0]:
            parts = (str(name) if key == "device" else f"{key} {name}" for key, name in (platform or {}).items())
            self._platform = platform, ", ".join(parts)
        return self._platform[1]
