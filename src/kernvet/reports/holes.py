"""The holes of `kernvet cover`: for a person, a matrix for each cause; for a program, JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.text import Text

from kernvet.core.words import counted, listed
from kernvet.reports.text import paragraphs, plain
from kernvet.space.config import key_of, phrase, text_of
from kernvet.space.holes import ABSENT, Cause, Holes

HOLE = "hole"


def line(families: Sequence[Holes]) -> str:
    return json.dumps(
        {
            "holes": [hole for found in families for hole in found.holes],
            "causes": [{"family": found.family, **asdict(cause)} for found in families for cause in found.causes],
            "absent": [
                {"family": found.family, "knob": knob, "suites": suites}
                for found in families
                for knob, suites in found.absent.items()
            ],
            "undecided": [combination for found in families for combination in found.undecided],
        }
    )


def report(families: Sequence[Holes]) -> Text:
    blocks = [block for found in families for block in _family(found)] + [[_last_line(families)]]
    return paragraphs(blocks)


def _family(found: Holes) -> Iterator[list[Text]]:
    counts = f"{counted(found.drawn, 'combination')} can be drawn"
    counts += f"; {found.invalid:,} ruled out as invalid" if found.invalid else ""
    heading = f"{found.family} · {counted(len(found.suites), 'suite')} · strength {found.strength}"
    yield [plain(heading, "bold"), plain(f"  {counts}"), *_remarks(found)]
    for rank, cause in enumerate(found.causes, 1):
        yield [
            plain(f"{rank}. {counted(len(cause.holes), 'hole')}: {cause.suite} {cause.fault}", "bold"),
            Text.assemble(("  fill  ", "dim"), plain(cause.change)),
            *_matrix(cause),
        ]


def _remarks(found: Holes) -> Iterator[Text]:
    for knob, suites in found.absent.items():
        if not any(cause.knob == knob and cause.beside for cause in found.causes):
            yield plain(f"  absent     {knob}, which has no default, from {listed(suites)}")
    if found.undecided:
        some = listed([phrase(one) for one in found.undecided], between="; ")
        yield plain(f"  undecided  taken as invalid, since the search for a valid config gave up: {some}")


def _matrix(cause: Cause) -> Iterator[Text]:
    """A row for what the suite draws already, a column for each level of the knob that it would have to add."""
    columns: dict[str, Any] = {}
    rows: dict[str, set[str]] = {}
    for hole in [rest | {cause.knob: ABSENT} for rest in cause.beside] or cause.holes:
        rest = phrase({knob: value for knob, value in hole.items() if knob != cause.knob})
        columns[key_of(hole[cause.knob])] = hole[cause.knob]
        rows.setdefault(rest or "(with anything)", set()).add(key_of(hole[cause.knob]))
    corner = f"{cause.knob} ="
    width = max(map(len, [corner, *rows]))
    ranked = sorted(columns, key=lambda key: _rank(columns[key]))
    titles = {key: text_of(columns[key]).ljust(len(HOLE)) for key in ranked}
    yield plain(f"  {corner:>{width}}  {'  '.join(titles.values())}".rstrip(), "dim")
    for rest, keys in rows.items():
        cells = "  ".join((HOLE if key in keys else ".").ljust(len(title)) for key, title in titles.items())
        yield Text.assemble(plain(f"  {rest:<{width}}  "), (cells.rstrip(), "red"))


def _rank(value: Any) -> tuple[bool, float]:
    return (False, value) if isinstance(value, int | float) else (True, 0)


def _last_line(families: Sequence[Holes]) -> Text:
    causes = [cause for found in families for cause in found.causes]
    knobs = f"up to {counted(families[0].strength, 'knob')}"
    if causes:
        holes = counted(sum(len(cause.holes) for cause in causes), "hole")
        return Text.assemble(("HOLES", "bold red"), f"  {holes} of {knobs}, from {counted(len(causes), 'cause')}")
    undecided = sum(len(found.undecided) for found in families)
    doubt = f"; {undecided:,} undecided" if undecided else ""
    return Text.assemble(("COVERED", "bold green"), f"  every valid combination of {knobs} can be drawn{doubt}")
