"""A batch at a terminal: a line or two for each result, how far it has come, and its tally."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from kernvet.core.result import Result, Verdict
from kernvet.reports import terminal
from kernvet.reports.text import plain

LONGEST_MESSAGE = 200
LEAST_FOR_ESTIMATE = 3  # results: the first also pays for the start and its problem's envelopes


def lines(result: Result) -> Text:
    told = result.findings[0].message if result.findings else result.reason or ", ".join(_facts(result))
    told = told if len(told) <= LONGEST_MESSAGE else told[: LONGEST_MESSAGE - 1] + "…"
    subject = " · ".join([result.candidate, *terminal.settings_of(result)])
    verdict = (f"{result.verdict.upper():<12}", terminal.style_of(result.verdict))
    first = Text.assemble(verdict, " ", plain(subject + (f"  {told}" if told else "")))
    return Text("\n").join([first, *(plain(f"{'':<13}{found.replay}", "dim") for found in result.findings[:1])])


def _facts(result: Result) -> Iterator[str]:
    if speedup := result.speedup:
        yield f"{speedup.median:.3g}x ({speedup.low:.3g} to {speedup.high:.3g})"
    yield from terminal.reach(result)


def progress(counts: Counter[Verdict], total: int, judged: int, seconds: float) -> str:
    """`judged` of the `counts` came in these `seconds`, and the others from the record."""
    told = [f"{counts.total():,} of {total:,}", *filter(None, [_spelled(counts)])]
    if judged >= LEAST_FOR_ESTIMATE and seconds > 0:
        left = (total - counts.total()) * seconds / judged
        told += [f"{60 * judged / seconds:,.1f} a minute", f"about {duration(left)} left"]
    return " · ".join(told)


def tally(counts: Counter[Verdict], resumed: int, seconds: float) -> Text:
    total = f"{counts.total():,} {'candidate' if counts.total() == 1 else 'candidates'}"
    told = [f"{total}: {_spelled(counts)}" if counts else total, *[f"{resumed:,} from the record"] * bool(resumed)]
    return plain(" · ".join([*told, duration(seconds)]), "bold")


def _spelled(counts: Counter[Verdict]) -> str:
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{seconds:.0f} s" if seconds < 90 else f"{hours} h {minutes} min" if hours else f"{minutes} min"
