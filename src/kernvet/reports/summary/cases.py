"""A line of a report: a result, or a case that was planned and has none."""

from collections.abc import Iterator
from typing import NamedTuple

from kernvet.problems.variants import UNSET
from kernvet.records.format import Fields
from kernvet.records.reading import Record
from kernvet.records.skimming import unparsed_probes
from kernvet.results import Verdict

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
