"""Scores for a person to read."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kernvet.core.result import Verdict
from kernvet.core.words import counted
from kernvet.records.format import Fields
from kernvet.records.row import NOT_RUN
from kernvet.reports.scores.figures import MISSING
from kernvet.reports.text import field, plain

TITLES = {"strict": "strict", "allowed": "sizes, layout allowed"}
UNJUDGED = (Verdict.INCONCLUSIVE, Verdict.SKIPPED, NOT_RUN, MISSING)


def report(scores: Fields) -> RenderableType:
    blocks = [part for level in scores["levels"] for part in (Text(), *_level(level))]
    return Group(*blocks[1:])


def _level(level: Fields) -> Iterator[RenderableType]:
    name = [] if level["level"] is None else [f"level {level['level']}"]
    counts = counted(level["problems"], "problem"), counted(level["samples"], "sample")
    yield plain(" · ".join([*name, *counts, *level["devices"]]), "bold")
    yield field("verdicts", _listed(level["verdicts"]))
    yield field("allclose", _allclose(level["allclose"]))
    yield from (field("note", note) for note in _notes(level))
    table = Table("", *TITLES.values(), box=None, padding=(0, 0, 0, 2))
    table.columns[1].justify = table.columns[2].justify = "right"
    partly = any(level[rule]["reduced"] or level[rule]["interpreted"] for rule in TITLES)
    columns = [dict(_rows(level[rule], partly)) for rule in TITLES]
    for title in columns[0]:
        table.add_row(*map(plain, (title, *(column[title] for column in columns))))
    yield from (Text(), table)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in counts.items())


def _allclose(found: Fields) -> str:
    said = [f"KernelBench's rule would have accepted {found['accepted']:,} ({found['share']:.1%})"]
    said += [f"of those, {_listed(found['accepted_but'])}"] if found["accepted_but"] else []
    said += [f"it would have rejected {found['rejected_but_pass']:,} that passed"] if found["rejected_but_pass"] else []
    return "; ".join(said + ([f"not known of {found['unknown']:,}"] if found["unknown"] else []))


def _notes(level: Fields) -> Iterator[str]:
    allowed = level["allowed"]
    if unjudged := sum(level["verdicts"].get(verdict, 0) for verdict in UNJUDGED):
        yield f"samples that were not judged count as failures: {unjudged:,} of {level['samples']:,}"
    if untimed := allowed["passes"] - allowed["timed"]:
        yield f"passes that were not timed count in fast_0 alone: {untimed:,} of {allowed['passes']:,}"
    if not allowed["passes"] and (allowed["reduced"] or allowed["interpreted"]):
        yield "every pass was reduced or interpreted, as without a GPU: only the rows `with those` count them"
    if set(level["baselines"]) - {"eager"}:
        yield f"speedups are against {' and '.join(level['baselines'])}"
    if level["options"]:
        yield f"it was judged with {', '.join(level['options'])}"
    if level["probes_off"]:
        yield f"these probes were turned off, and might have failed more: {', '.join(level['probes_off'])}"


def _rows(scores: Fields, partly: bool) -> Iterator[tuple[str, str]]:
    yield "passes", f"{scores['passes']:,}"
    yield from ((f"pass@{k}", f"{share:.1%}") for k, share in scores["pass_at_k"].items())
    yield from ((f"fast_{p}", f"{share:.1%}") for p, share in scores["fast_p"].items())
    mean = scores["geometric_mean_speedup"]
    yield "geometric mean speedup", f"{mean:.3g}x of {scores['timed']:,}" if mean else "none timed"
    if partly:
        yield "passes at reduced size", f"{scores['reduced']:,}"
        yield "passes when interpreted", f"{scores['interpreted']:,}"
        wider = scores["pass_at_k_with_reduced_and_interpreted"]
        yield from ((f"pass@{k} with those", f"{share:.1%}") for k, share in wider.items())
