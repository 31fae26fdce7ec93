"""The commands that read records: `kernvet report`, `diff` and `score`."""

import errno
import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import click

from kernvet.cli.console import console_on, ending
from kernvet.core.result import BadInput
from kernvet.process.descriptors import OUT_OF_DESCRIPTORS
from kernvet.records.diff import Merged, compare
from kernvet.records.homes import Home
from kernvet.records.reader import Record, record_files
from kernvet.records.scores import levels_of, scores
from kernvet.reports import files, overview
from kernvet.reports.diff import report as diff_report
from kernvet.reports.junit import JUnit
from kernvet.reports.markdown import Markdown
from kernvet.reports.page import Page
from kernvet.reports.scores import report as score_report
from kernvet.reports.scores import write_kernelbench
from kernvet.reports.summary import Changes, Report, Summary, gather
from kernvet.reports.text import plain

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
    with ending(), _bulk("report"):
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
    opened = partial(Record, for_sharing=bool(reports))
    records = map(opened, record_files(paths))
    if not base:
        return gather(records, reports)
    before, kept = Merged(map(opened, record_files(base))), list(records)  # a pipe can be opened only once
    changes = Changes.of(", ".join(map(Home().in_text, base) if reports else base), compare(before, Merged(kept)))
    del before
    return gather(kept, reports, changes)


@click.command()
@click.argument("base")
@click.argument("new")
@click.option("--base", "more_base", metavar="RECORD", multiple=True, help="Merge this into BASE; may be repeated.")
@click.option("--new", "more_new", metavar="RECORD", multiple=True, help="Merge this into NEW; may be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
def diff(base: str, new: str, more_base: tuple[str, ...], more_new: tuple[str, ...], as_json: bool) -> None:
    """Compare the run in NEW with the run in BASE. Each is a record, or a folder of records to merge.

    Exits 1 on a new failure, else 3 if a case was not run; 2 if a record cannot be read.
    """
    with ending(), _bulk("comparison"):
        sides = [record_files(paths) for paths in ((base, *more_base), (new, *more_new))]
        found = compare(*(Merged(map(Record, files)) for files in sides))
        if as_json:
            print(json.dumps(vars(found)), flush=True)
        else:
            console_on().print(diff_report(found))
    sys.exit(found.exit_code)


@click.command()
@click.argument("records", metavar="RECORD...", nargs=-1, required=True)
@click.option(
    "-k",
    "ks",
    type=click.IntRange(min=1),
    metavar="K",
    multiple=True,
    help="For pass@k; may be repeated.  [default: 1, 5, 10, 100 and all, as far as there are samples]",
)
@click.option("--kernelbench", "folder", metavar="DIR", help="Write eval_results.json and pass_at_k_results.json here.")
@click.option("--overwrite", is_flag=True, help="Let --kernelbench replace those files.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
def score(records: tuple[str, ...], ks: tuple[int, ...], folder: str | None, overwrite: bool, as_json: bool) -> None:
    """Give pass@k, fast_p and the mean speedup of the run in each RECORD, or folder of records, taken together.

    Exits 0 whatever the scores are; 2 if a record cannot be read or a file cannot be written.
    """
    if overwrite and folder is None:
        raise click.UsageError("--overwrite needs --kernelbench DIR.")
    with ending():
        levels = levels_of(map(Record, record_files(records)))
        found = scores(levels, ks)
        told = [] if folder is None else write_kernelbench(levels, folder, ks, overwrite)
        if as_json:
            print(json.dumps(found), flush=True)
        else:
            console_on().print(score_report(found))
        for line in told:
            print(plain(line).plain, file=sys.stderr)


@contextmanager
def _bulk(product: str) -> Iterator[None]:
    """Records make no cycles, and the collector would walk all that has been read, again and again."""
    gc.disable()
    try:
        yield
    except OSError as error:  # else it would exit 1, which a gate takes for a new failure
        if error.errno in (errno.EPIPE, *OUT_OF_DESCRIPTORS):  # `guarded` has their exit codes
            raise
        raise BadInput(f"The {product} cannot be made: {error.strerror}.") from None
    finally:
        gc.freeze()
        gc.enable()
