"""A speedup in words, and the table that ends a check at several sizes."""

from collections.abc import Iterator, Sequence
from itertools import chain, starmap

from rich.text import Text

from kernvet.core.result import Result, Speedup
from kernvet.problems.pair import spell_setting
from kernvet.reports.text import paragraphs, plain

BASELINES = {"eager": "the reference", "compile": "the compiled reference"}
MEASURES = ("baseline", "time", "speedup", "95% interval", "of a copy", "peak")


def lines(speedup: Speedup) -> Iterator[tuple[str, str]]:
    baseline = BASELINES.get(speedup.baseline, speedup.baseline) + f" in {speedup.precision}" * bool(speedup.precision)
    times = f"{duration(speedup.candidate_seconds)} against {duration(speedup.reference_seconds)}"
    ratio = f"{speedup.median:.3g}x, 95% interval {speedup.low:.3g} to {speedup.high:.3g}"
    told = (
        f"{'faster' if speedup.low > 1 else 'slower'} than" if speedup.measurable else "no measurable difference from"
    )
    yield "speed", f"{told} {baseline}{' at reduced size' * speedup.reduced}: {times} ({ratio})"
    if speedup.bytes_per_second and speedup.device_bytes_per_second:
        moved, copied = map(size, (speedup.bytes_per_second, speedup.device_bytes_per_second))
        yield "traffic", f"{moved}/s, {bandwidth_share(speedup)} of a large copy's {copied}/s"
    if speedup.candidate_peak_bytes is not None and speedup.reference_peak_bytes is not None:
        yield (
            "memory",
            f"{size(speedup.candidate_peak_bytes)} at its peak, against {size(speedup.reference_peak_bytes)}",
        )


def bandwidth_share(speedup: Speedup) -> str:
    ours, devices = speedup.bytes_per_second, speedup.device_bytes_per_second
    return f"{ours / devices:.0%}" if ours and devices else ""


def duration(seconds: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1.0, "s"), (1e-3, "ms")) if seconds >= s * 0.9995), (1e-6, "us"))
    return f"{seconds / scale:.3g} {unit}"


def size(count: float) -> str:
    units = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    scale, unit = next(((s, u) for s, u in units if count >= s * 0.9995), (1, "B"))
    return f"{count / scale:.3g} {unit}"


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
        *map(duration, (speedup.reference_seconds, speedup.candidate_seconds)),
        f"{speedup.median:.3g}x",
        f"{speedup.low:.3g} to {speedup.high:.3g}",
        bandwidth_share(speedup),
        "" if speedup.candidate_peak_bytes is None else size(speedup.candidate_peak_bytes),
        ", ".join(words for words, holds in remarks.items() if holds),
    ]
