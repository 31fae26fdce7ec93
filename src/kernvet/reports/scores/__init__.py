"""A run's scores, from its records: pass@k, fast_p, and what KernelBench's own rule would have accepted."""

from collections.abc import Iterable

from rich.console import RenderableType

from kernvet.records.reader import Record
from kernvet.reports.scores import figures, samples, tables


def report(records: Iterable[Record]) -> RenderableType:
    """As `kernvet score` prints them."""
    return tables.report(figures.scores(samples.levels_of(records)))
