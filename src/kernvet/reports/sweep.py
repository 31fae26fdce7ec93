"""The table that ends a check at several sizes."""

from collections.abc import Sequence
from itertools import chain, starmap

from rich.text import Text

from kernvet.problems.variants import spell_setting
from kernvet.reports import speed
from kernvet.reports.terminal import paragraphs, plain
from kernvet.results import Result

MEASURES = ("baseline", "time", "speedup", "95% interval", "of a copy", "peak")


def table(results: Sequence[Result]) -> Text:
    """A block for each candidate, and a row for each size."""
    titles, blocks = [*results[0].swept, "verdict", *MEASURES, ""], dict[str, list[list[str]]]()
    for result in results:
        blocks.setdefault(_subject(result), []).append([*result.swept.values(), result.verdict, *_measures(result)])
    widths = [max(map(len, column)) for column in zip(titles, *chain(*blocks.values()), strict=True)]

    def line(cells: list[str], style: str = "") -> Text:
        return plain("  " + "  ".join(map(str.ljust, cells, widths)).rstrip(), style)

    drawn = ([plain(subject, "bold"), line(titles, "dim"), *map(line, rows)] for subject, rows in blocks.items())
    return paragraphs(drawn)


def _subject(result: Result) -> str:
    settings = [*result.environment.items(), *([("workload", result.workload)] if result.workload else [])]
    return " ".join([result.candidate, *starmap(spell_setting, settings)])


def _measures(result: Result) -> list[str]:
    if (speedup := result.speedup) is None:
        return [*[""] * len(MEASURES), "interpreted" * result.interpreted]
    remarks = {"no measurable difference": not speedup.measurable, "reduced": speedup.reduced, "noisy": speedup.noisy}
    return [
        *map(speed.duration, (speedup.reference_seconds, speedup.candidate_seconds)),
        f"{speedup.median:.3g}x",
        f"{speedup.low:.3g} to {speedup.high:.3g}",
        speed.bandwidth_share(speedup),
        "" if speedup.candidate_peak_bytes is None else speed.size(speedup.candidate_peak_bytes),
        ", ".join(words for words, holds in remarks.items() if holds),
    ]
