"""One HTML file that asks for nothing else. Its top is markup, which shows at once; scripts draw the rest."""

import base64
import hashlib
import json
import math
import shlex
import zlib
from collections.abc import Hashable, Iterator
from importlib import resources
from typing import Any

from kernvet.core import __version__
from kernvet.records.format import Fields
from kernvet.reports import overview
from kernvet.reports.evidence import variables
from kernvet.reports.summary import FAILURES, LABELS, OUTCOMES, Case, Fault, Summary
from kernvet.reports.text import clipped, visible

SCALE = 10_000  # an error is kept as a whole number of these parts, which is far quicker to write than a float
BLOCK = 500  # cases: one is unpacked within a frame or two
DETAILS = (
    "findings",
    "notes",
    "reduced",
    "rates",
    "speedup",
    "environment",
    "refusals",
    "interpreted",
    "cause",
    "limits",
    "unchecked",
)
RANKS = {outcome: rank for rank, outcome in enumerate(OUTCOMES)}

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode
SCRIPTS = ("dom", "data", "query", "evidence", "faults", "coverage", "charts", "table", "main")
LONGEST = 500  # characters of a user's words in the page's top; the cases have all of them
THINNEST = 0.6  # percent of the bar: one failure among 100,000 still shows


class Table(dict[Hashable, int]):
    """Numbers its keys in the order in which they are first asked for."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


def _scaled(error: Any) -> int | str:
    """Rounded up, so that what is beyond the limit stays there."""
    return math.ceil(parts) if (parts := float(error) * SCALE) < math.inf else "inf"


class Page:
    """Its data is JSON, deflated, in base 64, so that nothing in it can be taken for markup. data.js reads it.

    Cases go in blocks. Each block has rows, which the page unpacks at once, and details, which wait until a case is
    opened. What repeats is kept once, in a table, and a row holds its number.
    """

    def __init__(self) -> None:
        self._tables = {name: Table() for name in ("subjects", "messages", "settings")}
        self._probes, self._lineups = Table(), Table()
        self._rows: list[Any] = []
        self._details: list[Any] = []
        self._packed: dict[str, list[str]] = {"rows": [], "details": []}

    def add(self, case: Case, fault: Fault | None, new: bool) -> None:
        fields, (subjects, messages, settings) = case.fields, self._tables.values()
        row, probes = case.row, fields.get("probes") or []
        packed = (
            row.id,
            RANKS[case.outcome],
            subjects[row.group, row.of_suite, "" if row.of_suite else case.candidate, row.platform, case.record],
            messages[case.message],
            [*map(settings.__getitem__, _settings(fields))],
            self._lineup(probes),
            _short(row.error),
            row.speed and _short(row.speed.median),
            None if (seconds := fields.get("seconds")) is None else int(float(seconds) * 1000),
            fault and fault.number,
            int(new),
        )
        self._rows.append(packed)
        details = {name: fields[name] for name in filter(fields.get, DETAILS)}
        details |= {"noKernel": True} if row.kernel_ran is False else {}
        self._details.append(([_scaled(p["error"]) for p in probes if p.get("error") is not None], details))
        if len(self._rows) == BLOCK:
            self._flush()

    def pieces(self, summary: Summary) -> Iterator[str]:
        import jinja2  # only this report needs it

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        environment.filters["text"] = lambda value: clipped(visible(str(value)), LONGEST)
        style, script = _asset("style.css"), "".join(_asset(f"{name}.js") for name in SCRIPTS)
        return environment.from_string(_asset("page.html")).generate(
            _top(summary), style=style, script=script, policy=_policy(style, script), data=self._data(summary)
        )

    def _lineup(self, probes: list[Fields]) -> int:
        """From one result to the next, probes mostly differ only in their errors."""
        told = [(p["probe"], p["status"], p["summary"], p.get("error") is not None) for p in probes]
        return self._lineups[tuple(map(self._probes.__getitem__, told))]

    def _data(self, summary: Summary) -> dict[str, list[str]]:
        self._flush()
        meta = {name: list(table) for name, table in self._tables.items()} | {
            "probes": list(self._probes),
            "lineups": list(self._lineups),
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
    example = case and {"id": case.row.id, "message": case.message, "settings": list(_settings(case.fields))}
    return told | {"extent": overview.extent(fault), "example": example, "finding": next(iter(fault.findings), None)}


def _pack(value: Any) -> str:
    try:
        text = _encode(value)
    except ValueError:  # a bare NaN, in a record that another program has rewritten
        text = _encode(json.loads(json.dumps(value), parse_constant=lambda word: str(float(word))))
    return base64.b64encode(zlib.compress(text.encode(), 1)).decode()


def _asset(name: str) -> str:
    return (resources.files(__name__) / name).read_text(encoding="utf-8")


def _policy(style: str, script: str) -> str:
    """Only these two may run, and neither may fetch anything or make markup of a string."""
    css, js = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script))
    return (
        f"default-src 'none'; style-src 'sha256-{css}'; script-src 'sha256-{js}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _top(summary: Summary) -> dict[str, Any]:
    headline, changes = overview.headline(summary), summary.changes
    return {
        "verdict": summary.verdict.value,
        "headline": headline[0].upper() + headline[1:],
        "subject": next(iter(summary.groups)) if len(summary.groups) == 1 else "",
        "platforms": [name for name in summary.platforms if name],
        "changed": changes and f"Against {changes.base}: {overview.changed(changes)}",
        "shares": list(_shares(summary)),
        "gaps": list(overview.gaps(summary)),
        "runs": [_run(source.path, source.header) for source in summary.sources],
        "plain": overview.report(summary).plain,
        "version": __version__,
    }


def _shares(summary: Summary) -> Iterator[dict[str, Any]]:
    tally, start = summary.tally, 0.0
    widths = {outcome: max(100 * tally[outcome] / tally.total(), THINNEST) for outcome in OUTCOMES if tally[outcome]}
    for outcome, width in widths.items():
        share = 100 * width / sum(widths.values())
        yield {"outcome": outcome, "label": LABELS[outcome], "count": f"{tally[outcome]:,}", "x": start, "width": share}
        start += share


def _run(path: str, header: dict[str, Any]) -> dict[str, str]:
    known, words = header["environment"], header.get("command")
    commit = known.get("commit") and f"{known['commit']!s:.10}{', with changes' * bool(known.get('dirty'))}"
    versions = ", ".join(
        f"{name} {known[name]}" for name in ("kernvet", "python", "torch", "triton") if known.get(name)
    )
    told = {"record": path, "command": isinstance(words, list) and shlex.join(map(str, words))}
    started = str(header.get("started") or "").replace("T", " ").replace("+00:00", " UTC")
    told |= {"started": started, "commit": commit, "versions": versions}
    return {name: str(value) for name, value in told.items() if value}
