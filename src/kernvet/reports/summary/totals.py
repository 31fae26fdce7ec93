"""The summary: what was found, and what was not looked at."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernvet.records.comparing import Diff
from kernvet.records.format import Ending, Fields
from kernvet.reports.summary.cases import FAILURES, INTERPRETED, NOT_RUN, OUTCOMES, PASSES, REDUCED, UNJUDGED
from kernvet.reports.summary.faults import Fault
from kernvet.results import ExitCode, Verdict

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
