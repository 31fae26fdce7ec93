"""The table that ends a check at several sizes."""

from collections.abc import Sequence

from rich.table import Table

from kernvet.problems.variants import spell_setting
from kernvet.reports import speed
from kernvet.reports.terminal import plain, style_of
from kernvet.results import Result

MEASURES = ("baseline", "time", "speedup", "95% interval", "of a copy", "peak")


def table(results: Sequence[Result]) -> Table:
    drawn = Table(box=None, pad_edge=False)
    for title in ("candidate", *results[0].swept, "verdict", *MEASURES, ""):
        drawn.add_column(plain(title), justify="right" if title in MEASURES[2:] else "left", overflow="fold")
    for result in sorted(results, key=lambda result: [r.candidate for r in results].index(result.candidate)):
        name = " ".join([result.candidate, *(spell_setting(*flag) for flag in result.environment.items())])
        name += f" {spell_setting('workload', result.workload)}" if result.workload else ""
        verdict = plain(result.verdict, style_of(result.verdict))
        drawn.add_row(*map(plain, (name, *result.swept.values())), verdict, *map(plain, _measures(result)))
    return drawn


def _measures(result: Result) -> list[str]:
    if (speedup := result.speedup) is None:
        return [*[""] * len(MEASURES), "interpreted" * result.interpreted]
    remarks = {"no measurable difference": not speedup.measurable, "reduced": result.reduced, "noisy": speedup.noisy}
    return [
        *map(speed.duration, (speedup.reference_seconds, speedup.candidate_seconds)),
        f"{speedup.median:.3g}x",
        f"{speedup.low:.3g} to {speedup.high:.3g}",
        speed.bandwidth_share(speedup),
        "" if speedup.candidate_peak_bytes is None else speed.size(speedup.candidate_peak_bytes),
        ", ".join(words for words, holds in remarks.items() if holds),
    ]
