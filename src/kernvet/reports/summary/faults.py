"""Gathers failures that are alike, so that a report tells each fault once."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernvet.core.result import Verdict
from kernvet.problems.pair import UNSET
from kernvet.records.format import Fields
from kernvet.records.reader import Record
from kernvet.records.skimming import unparsed_probes
from kernvet.reports import evidence
from kernvet.reports.text import visible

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
VERDICTS = frozenset(verdict.value for verdict in Verdict)
KEPT = 100  # faults of one verdict that have no cause. Each holds a whole result, and no one reads more


# A line of a report: a result, or a case that was planned and has none.


class Case(NamedTuple):
    id: str
    outcome: str  # the verdict, with passes told apart
    message: str  # the worst finding's, or the reason
    group: str  # its suite, or its problem
    record: int
    fields: Fields  # the result, or the entry in the plan


def entries(record: Record) -> Iterator[Fields]:
    yield from record.results(unparsed_probes)  # only the page needs them
    yield from (record.plan[id] | {"verdict": NOT_RUN, "reason": reason} for id, reason in record.not_run.items())


def variables(fields: Fields) -> dict[str, str]:
    return {name: UNSET if value is None else value for name, value in (fields.get("environment") or {}).items()}


def candidate(fields: Fields) -> str:
    """A file is a case for each setting of --env."""
    path = str(fields.get("candidate") or fields["id"])
    return " ".join([path, *(f"{name}={value}" for name, value in variables(fields).items())])


def case_of(fields: Fields, record: int) -> Case:
    outcome, findings = fields["verdict"], fields.get("findings")
    reason, found = fields.get("reason") or "", findings[0]["message"] if findings else ""
    message = found if findings and outcome in FAILURES else reason or found
    if outcome == "pass":
        outcome = REDUCED if fields.get("reduced") else INTERPRETED if fields.get("interpreted") else outcome
    elif outcome not in VERDICTS and outcome != NOT_RUN:
        outcome, message = "inconclusive", f"this kernvet does not know the verdict {outcome}"
    group = fields.get("suite") or fields.get("problem") or ""
    return Case(fields["id"], outcome, str(message), str(group), record, fields)


@dataclass
class Fault:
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
        return candidate(self.example.fields) if self.example and not self.example.fields.get("suite") else self.group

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
        told = evidence.cause(self.cause) if self.cause else []
        if self.example:
            told += [visible(f"example  {self.example.id}"), *evidence.setting(self.example.fields)]
        return told + [line for found in self.findings[:1] for line in evidence.finding(found)]


class Faults:
    def __init__(self) -> None:
        self._found: dict[Hashable, Fault] = {}
        self._kept = Counter[tuple[str, bool]]()
        self._explained: dict[str, Fault] = {}

    def begin(self, record: Record) -> None:
        """Shards that found the same condition share a fault."""
        self._explained = {}
        for found in record.causes:
            verdict, _, subject = str(found["fault"]).partition(" ")
            fault = self._fault(str(found["suite"]), verdict, subject[1:-1], found["cause"])
            self._explained = dict.fromkeys(found["ids"], fault) | self._explained

    def add(self, case: Case, new: bool) -> Fault | None:
        """None once too many are kept."""
        if fault := self._explained.get(case.id) or self._alike(case, new):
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
            return self._fault(case.group, case.outcome, subject, cause)
        kind = mismatches[0].get("look") if mismatches else case.message.partition(":")[0]
        key = (fields.get("suite") or case.id, case.outcome, worst.get("probe"), subject, kind)
        if key not in self._found and self._kept[case.outcome, new] < KEPT:
            self._kept[case.outcome, new] += 1
            self._found[key] = Fault(len(self._found), case.group, case.outcome, subject, None)
        return self._found.get(key)

    def _fault(self, group: str, verdict: str, subject: str, cause: Fields) -> Fault:
        key = (group, verdict, subject, cause["condition"] or cause["replay"])
        if key not in self._found:
            self._found[key] = Fault(len(self._found), group, verdict, subject, cause)
            self._found[key].check()
        return self._found[key]
