"""One HTML file that asks for nothing else. Its top is markup, which shows at once; scripts draw the rest."""

import base64
import hashlib
import shlex
from collections.abc import Iterator
from importlib import resources
from typing import Any

import kernvet
from kernvet.reports.page.packing import Packing
from kernvet.reports.summary import terminal, wording
from kernvet.reports.summary.cases import LABELS, OUTCOMES, Case
from kernvet.reports.summary.faults import Fault
from kernvet.reports.summary.totals import Summary
from kernvet.reports.text import clipped, visible

SCRIPTS = ("dom", "data", "query", "evidence", "faults", "coverage", "charts", "table", "main")
LONGEST = 500  # characters of a user's words in the page's top; the cases have all of them
THINNEST = 0.6  # percent of the bar: one failure among 100,000 still shows


class Page:
    def __init__(self) -> None:
        self._packing = Packing()

    def add(self, case: Case, platform: str, fault: Fault | None, new: bool) -> None:
        self._packing.add(case, platform, fault, new)

    def pieces(self, summary: Summary) -> Iterator[str]:
        import jinja2  # only this report needs it

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        environment.filters["text"] = lambda value: clipped(visible(str(value)), LONGEST)
        style, script = _asset("style.css"), "".join(_asset(f"{name}.js") for name in SCRIPTS)
        return environment.from_string(_asset("page.html")).generate(
            _top(summary), style=style, script=script, policy=_policy(style, script), data=self._packing.close(summary)
        )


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
    headline, changes = wording.headline(summary), summary.changes
    return {
        "verdict": summary.verdict.value,
        "headline": headline[0].upper() + headline[1:],
        "subject": next(iter(summary.groups)) if len(summary.groups) == 1 else "",
        "platforms": [name for name in summary.platforms if name],
        "changed": changes and f"Against {changes.base}: {wording.changed(changes)}",
        "shares": list(_shares(summary)),
        "gaps": list(wording.gaps(summary)),
        "runs": [_run(source.path, source.header) for source in summary.sources],
        "plain": terminal.report(summary).plain,
        "version": kernvet.__version__,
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
    told |= {"started": started, "commit": commit, "host": known.get("host"), "versions": versions}
    return {name: str(value) for name, value in told.items() if value}
