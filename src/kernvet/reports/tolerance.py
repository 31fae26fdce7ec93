"""The report of `kernvet tolerance`."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from rich.text import Text

from kernvet.contracts.advice import Advice, Need, Room, Source, Tolerance
from kernvet.core.result import json_value
from kernvet.core.words import spell_cuts
from kernvet.reports.terminal import spell_platform
from kernvet.reports.text import field, paragraphs, plain

LISTED_SOURCES = 6
CODE_WIDTH = 72
STYLES = {Room.ENOUGH: "green", Room.NARROW: "yellow", Room.TOO_TIGHT: "bold red"}


def line(advice: Advice) -> str:
    return json.dumps(json_value(asdict(advice)), allow_nan=False)


def report(advice: Advice) -> Text:
    blocks = [[_heading(advice)], *(list(_need(need)) for need in advice.outputs), list(_remarks(advice))]
    return paragraphs(blocks)


def _heading(advice: Advice) -> Text:
    chosen = ["train mode"] * (advice.mode == "train") + [f"{advice.precision} allowed"] * bool(advice.precision)
    return plain(" · ".join([advice.problem, *spell_platform(advice.platform), *chosen, f"seed {advice.seed}"]), "bold")


def _list(name: str, values: list[str]) -> Iterator[Text]:
    return (field("" if at else name, value) for at, value in enumerate(values))


def _need(need: Need) -> Iterator[Text]:
    yield plain(f"{need.output}: {need.kind}")
    if need.needed is None:
        yield plain(f"  No tolerance is meaningful: {need.reason}.")
        return
    yield field("needs", _spell(need.needed), "bold")
    yield from _list("from", _sources(need.sources[:LISTED_SOURCES]))
    if need.given:
        yield field("yours", f"{_spell(need.given)} {_room(need.given)}", STYLES[need.given.room])
    yield from _list("passes", list(_lets_through(need.given or need.needed)))
    yield from (field("note", note) for note in need.notes)


def _spell(pair: Tolerance) -> str:
    return f"atol={pair.atol:g}, rtol={pair.rtol:g}"


def _sources(sources: tuple[Source, ...]) -> list[str]:
    width = max((len(source.op) for source in sources), default=0)
    places = (f"line {source.line}: {source.code[:CODE_WIDTH]}" if source.line else "" for source in sources)
    rows = [f"{s.share:>4.0%}  {s.op:<{width}}  {place}".rstrip() for s, place in zip(sources, places, strict=True)]
    return rows or ["no op: the reference is exact on these inputs, and this is room for rounding the result"]


def _room(pair: Tolerance) -> str:
    if pair.exact_fails:
        return "is too tight: even the exact value, correctly rounded, fails"
    if pair.room is Room.TOO_TIGHT:
        return f"is too tight: {pair.honest_failed} of {pair.honest_runs} simulated honest kernels fail"
    if pair.room is Room.NARROW:
        return "is narrow: no simulated honest kernel fails, but one may on another draw"
    return "is enough for honest rounding"


def _lets_through(pair: Tolerance) -> Iterator[str]:
    if pair.zeros_pass:
        yield "an output of all zeros"
    if pair.factor is not None:
        yield f"every value times 1 +/- {pair.factor:.2g}"
    yield f"every value +/- {pair.offset:.2g}"
    if pair.zero_share and not pair.zeros_pass:
        yield f"zero in place of {_percent(pair.zero_share)} of the values"
    if pair.precisions:
        yield f"{', '.join(pair.precisions)} arithmetic"


def _percent(share: float) -> str:
    return "over 99%" if share > 0.99 else f"{100 * share:.2g}%"


def _remarks(advice: Advice) -> Iterator[Text]:
    if advice.reduced:
        yield field("reduced", spell_cuts(advice.reduced))
    yield from (field("note", note) for note in advice.notes)
    if advice.reason:
        yield Text.assemble(("INCONCLUSIVE", "bold yellow"), plain(f"  no tolerance can be given: {advice.reason}"))
