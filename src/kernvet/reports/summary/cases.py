"""A line of a report: a result, or a case that was planned and has none."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from kernvet.records.format import Fields
from kernvet.records.reading import Record
from kernvet.records.skimming import CLOSES, OPENS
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

_decode = json.JSONDecoder().raw_decode


class Case(NamedTuple):
    id: str
    outcome: str  # the verdict, with passes told apart
    message: str  # the worst finding's, or the reason
    group: str  # its suite, or its problem
    record: int
    fields: Fields  # the result, or the entry in the plan


def entries(record: Record) -> Iterator[Fields]:
    yield from record.results(_parse)
    yield from (record.plan[id] | {"verdict": NOT_RUN, "reason": reason} for id, reason in record.not_run.items())


def _parse(text: bytes) -> Fields:
    """Leaves `probes` as JSON where it can: they are most of a result, and only the page needs them."""
    if (start := text.find(OPENS)) > 0 and (end := text.rfind(CLOSES, start)) > 0:
        start += len(OPENS)
        with suppress(ValueError):
            result, stop = _decode(rest := (text[:start] + text[end:]).decode())
            if result.get("probes") == [] and not rest[stop:].strip():
                result["probes"] = text[start - 1 : end + 1]
                return result
    return json.loads(text)


def variables(fields: Fields) -> dict[str, str]:
    return {name: "unset" if value is None else value for name, value in (fields.get("environment") or {}).items()}


def candidate(fields: Fields) -> str:
    """A file is a case for each setting of --env."""
    path = str(fields.get("candidate") or fields["id"])
    return " ".join([path, *(f"{name}={value}" for name, value in variables(fields).items())])


def case_of(fields: Fields, record: int) -> Case:
    outcome, findings = fields["verdict"], fields.get("findings")
    message = fields.get("reason") or (findings[0]["message"] if findings else "")
    if outcome == "pass":
        outcome = REDUCED if fields.get("reduced") else INTERPRETED if fields.get("interpreted") else outcome
    elif outcome in FAILURES:
        message = findings[0]["message"] if findings else message
    elif outcome not in VERDICTS and outcome != NOT_RUN:
        outcome, message = "inconclusive", f"this kernvet does not know the verdict {outcome}"
    group = fields.get("suite") or fields.get("problem") or ""
    return Case(fields["id"], outcome, str(message), str(group), record, fields)
