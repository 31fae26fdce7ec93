"""`kernvet report`"""

import json
import sys
from collections.abc import Callable

import click

from kernvet.cli.console import bulk, console_on, ending
from kernvet.records.diff import Merged, compare
from kernvet.records.reader import Record, record_files
from kernvet.reports import files, overview
from kernvet.reports.junit import JUnit
from kernvet.reports.markdown import Markdown
from kernvet.reports.page import Page
from kernvet.reports.summary import Changes, Report, Summary, gather

REPORTS: dict[str, Callable[[], Report]] = {"html": Page, "junit": JUnit, "markdown": Markdown}


@click.command()
@click.argument("paths", metavar="RECORD...", nargs=-1, required=True)
@click.option("--html", metavar="FILE", help="Write one page that needs no network.")
@click.option("--junit", metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Write a comment for a pull request.")
@click.option("--base", metavar="RECORD", multiple=True, help="Lead with what is new since this; may be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON alone on standard output.")
def report(paths: tuple[str, ...], base: tuple[str, ...], as_json: bool, **formats: str | None) -> None:
    """Report on each RECORD, or folder of records, as one run. With no flag, print a summary.

    A FILE of - is standard output. Exits 0 whatever the verdicts; 2 if a file cannot be read or written.
    """
    wanted = {name: path for name, path in formats.items() if path is not None}
    with ending(), bulk("report"):
        files.check(
            {f"--{name}": path for name, path in wanted.items()} | ({"--json": files.STDOUT} if as_json else {})
        )
        reports = {path: REPORTS[name]() for name, path in wanted.items()}
        summary = _gathered(paths, base, [*reports.values()])
        for path, made in reports.items():
            files.save(path, made.pieces(summary))
        if as_json:
            print(json.dumps(summary.to_json()), flush=True)
        else:
            told = overview.closing(summary) if wanted else overview.report(summary)
            console_on(sys.stderr if wanted else None).print(told)


def _gathered(paths: tuple[str, ...], base: tuple[str, ...], reports: list[Report]) -> Summary:
    records = map(Record, record_files(paths))
    if not base:
        return gather(records, reports)
    before, kept = Merged(map(Record, record_files(base))), list(records)  # a pipe can be opened only once
    changes = Changes.of(", ".join(base), compare(before, Merged(kept)))
    del before
    return gather(kept, reports, changes)
