"""What records come to. One pass over their rows feeds the summary and every report."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from kernvet.core.result import BadInput, ExitCode, Verdict
from kernvet.judge import policy
from kernvet.records.diff import Diff
from kernvet.records.format import Ending, Fields
from kernvet.records.reader import MALFORMED, Record
from kernvet.records.row import FAULTY, ORDER, Left, Row, by_probe, rows
from kernvet.reports import evidence
from kernvet.reports.text import bare, labelled

NOT_RUN, REDUCED, INTERPRETED = "not-run", "reduced", "interpreted"
FAILURES = tuple(verdict.value for verdict in Verdict if verdict.failed)
UNJUDGED = (NOT_RUN, "inconclusive", "skipped")
PASSES = (REDUCED, INTERPRETED, "pass")  # one that is both reduced and interpreted counts as reduced
OUTCOMES = (*FAILURES, *UNJUDGED, "known", *PASSES)  # worst first
LABELS = {outcome: outcome for outcome in OUTCOMES} | {
    NOT_RUN: "not run",
    REDUCED: "pass at reduced size",
    INTERPRETED: "pass interpreted",
}
VERDICTS = {NOT_RUN: Verdict.INCONCLUSIVE, REDUCED: Verdict.PASS, INTERPRETED: Verdict.PASS}  # where they differ
KEPT = 100  # faults of one verdict that have no cause. Each holds a whole result, and no one reads more

Tally = Counter[str]  # cases by outcome


class Case(NamedTuple):
    """A row, as a report files it."""

    row: Row
    fields: Fields  # for its evidence
    record: int
    outcome: str  # the verdict, with passes told apart
    message: str  # the worst finding's, or the reason

    @classmethod
    def of(cls, row: Row, fields: Fields, record: int) -> "Case":
        if row.verdict == "pass":
            return cls(row, fields, record, REDUCED if row.cut else INTERPRETED if row.interpreted else "pass", "")
        if row.verdict not in ORDER:
            return cls(row, fields, record, "inconclusive", f"this kernvet does not know the verdict {row.verdict}")
        found = row.failure.message if row.failure else ""
        message = found if found and row.verdict in FAILURES else row.reason or found
        return cls(row, fields, record, row.verdict.replace("_", "-"), message)

    @property
    def candidate(self) -> str:
        """A file is a case for each setting of --env."""
        settings = (f"{name}={value}" for name, value in evidence.variables(self.fields).items())
        return " ".join([str(self.fields.get("candidate") or self.row.id), *settings])


@dataclass
class Fault:
    """Failures that are alike, which a report tells once."""

    number: int  # in the order met
    group: str
    verdict: str
    subject: str  # the first wrong output, or the probe
    cause: Fields | None
    example: Case | None = None  # None for a cause that was met only while shrinking
    cases: int = 0
    new: int = 0  # of those, how many the base did not have

    @property
    def name(self) -> str:
        return self.example.candidate if self.example and not self.example.row.of_suite else self.group

    @property
    def findings(self) -> list[Fields]:
        return (self.example and self.example.fields.get("findings")) or []

    @property
    def replay(self) -> str | None:
        """Of the smallest failing case that is known."""
        return next((str(found["replay"]) for found in (self.cause, *self.findings) if found), None)

    def check(self) -> None:
        """Reads all that a report will, so that damage shows while it is still known in which result."""
        _ = self.lines(), self.replay

    def lines(self) -> list[str]:
        told = [*evidence.cause(self.cause)] if self.cause else []
        if self.example:
            told += [labelled("example", self.example.row.id), *evidence.setting(self.example.fields)]
        told += [line for found in self.findings[:1] for line in evidence.finding(found, replay=False)]
        return [bare(line) for line in told if line]


class Faults:
    def __init__(self) -> None:
        self._found: dict[Hashable, Fault] = {}
        self._kept = Counter[tuple[str, bool]]()
        self._explained: dict[str, Fault] = {}

    def begin(self, record: Record) -> None:
        """Shards that found the same condition share a fault."""
        self._explained = {}
        for found in record.causes:
            fault = self._fault(str(found["suite"]), str(found["verdict"]), str(found["subject"]), found["cause"])
            self._explained = dict.fromkeys(found["ids"], fault) | self._explained

    def add(self, case: Case, new: bool) -> Fault | None:
        """None once too many are kept."""
        if fault := self._explained.get(case.row.id) or self._alike(case, new):
            if not fault.example or (new and not fault.new):
                fault.example = case
                fault.check()
            fault.cases += 1
            fault.new += new
        return fault

    def worst_first(self) -> list[Fault]:
        ranks = {verdict: rank for rank, verdict in enumerate(FAILURES)}
        return sorted(self._found.values(), key=lambda f: (not f.new, ranks.get(f.verdict, 0), not f.cause, -f.cases))

    def _alike(self, case: Case, new: bool) -> Fault | None:
        fields = case.fields
        worst = (fields.get("findings") or [{}])[0]
        mismatches = worst.get("mismatches")
        subject = str(mismatches[0]["output"] if mismatches else worst.get("probe", ""))
        if cause := fields.get("cause"):
            return self._fault(case.row.group, case.outcome, subject, cause)
        kind = mismatches[0].get("look") if mismatches else worst.get("exception")
        key = (fields.get("suite") or case.row.id, case.outcome, worst.get("probe"), subject, kind)
        if key not in self._found and self._kept[case.outcome, new] < KEPT:
            self._kept[case.outcome, new] += 1
            self._found[key] = Fault(len(self._found), case.row.group, case.outcome, subject, None)
        return self._found.get(key)

    def _fault(self, group: str, verdict: str, subject: str, cause: Fields) -> Fault:
        key = (group, verdict, subject, cause["condition"] or cause["replay"])
        if key not in self._found:
            self._found[key] = Fault(len(self._found), group, verdict, subject, cause)
            self._found[key].check()
        return self._found[key]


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
    unchecked: Counter[tuple[Left, ...]] = field(default_factory=Counter)  # passes, by what they left
    limits: Counter[str] = field(default_factory=Counter)  # passes, by each limit that they have
    without_kernel: int = 0  # passes in which none of the candidate's own ran

    @property
    def failures(self) -> int:
        return count(self.tally, FAILURES)

    @property
    def skipped_whole(self) -> list[str]:
        return [name for name, tally in self.groups.items() if name in self.suites and set(tally) == {"skipped"}]

    @property
    def verdict(self) -> Verdict:
        """What was cut short, or judged nothing, has shown nothing."""
        missing = self.changes and self.changes.not_run
        short = missing or self.skipped_whole or any(source.cut_short for source in self.sources)
        return verdict_of(self.tally, cut_short=bool(short))

    def unjudged(self) -> list[tuple[str, str, int]]:
        """Outcome, reason and count; worst and most first."""
        return sorted(((*key, n) for key, n in self.reasons.items()), key=lambda r: (OUTCOMES.index(r[0]), -r[2]))

    def left(self) -> list[tuple[str, int, list[str]]]:
        """Each code of what passes left unchecked, with how many of them did and in which probes; most first."""
        counts, names = Counter[str](), dict[str, dict[str, None]]()
        for entries, passes in self.unchecked.items():
            counts.update(dict.fromkeys((code for code, _ in entries), passes))
            for code, probe in entries:
                names.setdefault(code, {})[evidence.subject_of(code, probe)] = None
        return [(code, passes, [*names[code]]) for code, passes in counts.most_common()]

    def to_json(self) -> dict[str, Any]:
        tally, changes = self.tally, self.changes
        return {
            "verdict": self.verdict.value,
            "cases": tally.total(),
            "verdicts": {v.value: count(tally, PASSES) if v is Verdict.PASS else tally[v] for v in Verdict},
            "passes": {"full": tally["pass"], REDUCED: tally[REDUCED], INTERPRETED: tally[INTERPRETED]},
            "unchecked": {code: passes for code, passes, _ in self.left()},
            "limits": dict(self.limits),
            "without_kernel": self.without_kernel,
            "not_run": tally[NOT_RUN],
            "faults": [_fault(fault) for fault in self.faults],
            "records": [{"path": s.path, "ending": s.ending, "cut_short": s.cut_short} for s in self.sources],
            "base": changes and {name: len(getattr(changes, name)) for name in ("new", "fixed", "still", "not_run")},
        }


def count(tally: Mapping[str, int], outcomes: Iterable[str]) -> int:
    return sum(tally.get(outcome, 0) for outcome in outcomes)


def verdict_of(tally: Tally, *, cut_short: bool = False) -> Verdict:
    verdicts = [VERDICTS.get(outcome) or Verdict(outcome) for outcome in +tally]
    return policy.of_a_suite(verdicts, cut_short=cut_short)


def _fault(fault: Fault) -> dict[str, Any]:
    example = fault.example
    return {
        "verdict": fault.verdict,
        "cases": fault.cases,
        "id": example and example.row.id,
        "message": example and example.message,
        "condition": fault.cause and fault.cause["condition"],
        "replay": fault.replay,
    }


class Report(Protocol):
    def add(self, case: Case, fault: Fault | None, new: bool) -> None: ...

    def pieces(self, summary: Summary) -> Iterator[str]:
        """The file, once every case is in."""


def gather(records: Iterable[Record], reports: Sequence[Report] = (), changes: Changes | None = None) -> Summary:
    """It holds a record at a time, and of that a result at a time."""
    one_pass = _Pass(reports, changes)
    for record in records:
        one_pass.read(record)
        del record  # its plan is large, and the next is about to be read
    return one_pass.close()


class _Pass:
    def __init__(self, reports: Sequence[Report], changes: Changes | None) -> None:
        self.reports, self.summary, self.faults = reports, Summary(changes), Faults()
        self.new = frozenset(changes.new if changes else ())
        self.counts = Counter[tuple[str, bool, str, str]]()

    def read(self, record: Record) -> None:
        sources, damaged = self.summary.sources, (*MALFORMED, IndexError, OverflowError)
        try:
            self.faults.begin(record)
        except damaged:
            raise BadInput(f"{record.path} is damaged: a cause has a field missing or of another type.") from None
        for row, fields in rows(record):
            try:
                self._add(Case.of(row, fields, len(sources)))
            except damaged:
                raise record.malformed(row.id) from None
        message = (record.end or {}).get("message")
        sources.append(Source(record.path, record.header, record.ending, message, record.torn))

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
        row, summary, fault = case.row, self.summary, None
        new = row.id in self.new and case.outcome in FAULTY
        self.counts[row.group, row.of_suite, row.platform, case.outcome] += 1
        if case.outcome in PASSES:
            summary.unchecked[tuple(by_probe(row.unchecked, row.terms.skipped))] += 1
            summary.limits.update(row.limits)
            summary.without_kernel += row.kernel_ran is False
        elif case.outcome in FAILURES:
            fault = self.faults.add(case, new)
        else:
            summary.reasons[case.outcome, case.message] += 1
        for report in self.reports:
            report.add(case, fault, new)
