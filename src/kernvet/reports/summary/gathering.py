"""The one pass. It holds a record at a time, and of that a result at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from kernvet.records.attempts import FAULTY
from kernvet.records.format import Fields
from kernvet.records.reading import MALFORMED, Record
from kernvet.reports.summary.cases import FAILURES, NOT_RUN, PASSES, Case, case_of, entries
from kernvet.reports.summary.faults import Fault, Faults
from kernvet.reports.summary.totals import Changes, Source, Summary
from kernvet.results import BadInput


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
