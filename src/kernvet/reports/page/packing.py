"""The page's data: JSON, deflated, in base 64, so that nothing in it can be taken for markup. data.js reads it.

Cases go in blocks. Each block has rows, which the page unpacks at once, and details, which wait until a case is opened.
What repeats is kept once, in a table, and a row holds its number.
"""

import base64
import json
import math
import zlib
from collections.abc import Iterator
from typing import Any

from kernvet.records.format import Fields
from kernvet.reports.page.lineups import SCALE, Lineups, Table
from kernvet.reports.summary import wording
from kernvet.reports.summary.cases import FAILURES, LABELS, OUTCOMES, Case, candidate, variables
from kernvet.reports.summary.faults import Fault
from kernvet.reports.summary.totals import Summary

BLOCK = 500  # cases: one is unpacked within a frame or two
DETAILS = ("findings", "notes", "reduced", "rates", "speedup", "environment", "refusals", "interpreted", "cause")
RANKS = {outcome: rank for rank, outcome in enumerate(OUTCOMES)}

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


class Packing:
    def __init__(self) -> None:
        self._tables = {name: Table() for name in ("subjects", "messages", "settings")}
        self._lineups = Lineups()
        self._rows: list[Any] = []
        self._details: list[Any] = []
        self._packed: dict[str, list[str]] = {"rows": [], "details": []}

    def add(self, case: Case, platform: str, fault: Fault | None, new: bool) -> None:
        fields, (subjects, messages, settings) = case.fields, self._tables.values()
        suite = bool(fields.get("suite"))
        speedup, (lineup, errors) = fields.get("speedup"), self._lineups(fields.get("probes") or [])
        row = (
            case.id,
            RANKS[case.outcome],
            subjects[case.group, suite, "" if suite else candidate(fields), platform, case.record],
            messages[case.message],
            [*map(settings.__getitem__, _settings(fields))],
            lineup,
            _short(fields.get("error")),
            speedup and _short(speedup["median"]),
            None if (seconds := fields.get("seconds")) is None else int(float(seconds) * 1000),
            fault and fault.number,
            int(new),
        )
        self._rows.append(row)
        self._details.append((errors, {name: fields[name] for name in filter(fields.get, DETAILS)}))
        if len(self._rows) == BLOCK:
            self._flush()

    def close(self, summary: Summary) -> dict[str, list[str]]:
        self._flush()
        meta = {name: list(table) for name, table in self._tables.items()} | {
            "probes": list(self._lineups.probes),
            "lineups": list(self._lineups.lineups),
            "scale": SCALE,
            "block": BLOCK,
            "outcomes": [[outcome, LABELS[outcome], outcome in FAILURES] for outcome in OUTCOMES],
            "records": [source.path for source in summary.sources],
            "faults": [_fault(fault) for fault in summary.faults],
        }
        return {"meta": [_pack(meta)], **self._packed}

    def _flush(self) -> None:
        if self._rows:
            self._packed["rows"].append(_pack(self._rows))
            self._packed["details"].append(_pack(self._details))
            self._rows, self._details = [], []


def _settings(fields: Fields) -> Iterator[tuple[str, str]]:
    config = fields.get("config") or {}
    if not fields.get("suite"):  # a suite's variables are among its knobs
        config = config | variables(fields)
    return zip(config, map(str, config.values()), strict=True)


def _short(number: Any) -> float | str | None:
    """Four figures; all of them near 1, where rounding could carry an error across the limit."""
    if number is None:
        return None
    if not math.isfinite(number := float(number)):
        return str(number)
    return number if 0.999 < number < 1.001 else float(f"{number:.4g}")


def _fault(fault: Fault) -> dict[str, Any]:
    told = {name: getattr(fault, name) for name in ("number", "name", "verdict", "subject", "cause", "cases", "new")}
    case = fault.example
    example = case and {"id": case.id, "message": case.message, "settings": list(_settings(case.fields))}
    return told | {"extent": wording.extent(fault), "example": example, "finding": next(iter(fault.findings), None)}


def _pack(value: Any) -> str:
    try:
        text = _encode(value)
    except ValueError:  # a bare NaN, in a record that another program has rewritten
        text = _encode(json.loads(json.dumps(value), parse_constant=lambda word: str(float(word))))
    return base64.b64encode(zlib.compress(text.encode(), 1)).decode()
