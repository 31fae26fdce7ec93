"""`kernvet score`"""

import json
import sys

import click

from kernvet.cli import console
from kernvet.cli.console import console_on
from kernvet.records.reader import Record, record_files
from kernvet.reports.scores import figures, kernelbench, samples, tables
from kernvet.reports.text import plain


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
    with console.ending():
        levels = samples.levels_of(map(Record, record_files(records)))
        found = figures.scores(levels, ks)
        told = [] if folder is None else kernelbench.write(levels, folder, ks, overwrite)
        if as_json:
            print(json.dumps(found), flush=True)
        else:
            console_on().print(tables.report(found))
        for line in told:
            print(plain(line).plain, file=sys.stderr)
