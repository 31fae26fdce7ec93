"""`kernvet diff`"""

import json
import sys

import click

from kernvet.cli import console
from kernvet.cli.console import bulk, console_on
from kernvet.records.diff import Merged, compare
from kernvet.records.reader import Record, record_files
from kernvet.reports.diff import report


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
    with console.ending(), bulk("comparison"):
        sides = [record_files(paths) for paths in ((base, *more_base), (new, *more_new))]
        found = compare(*(Merged(map(Record, files)) for files in sides))
        if as_json:
            print(json.dumps(vars(found)), flush=True)
        else:
            console_on().print(report(found))
    sys.exit(found.exit_code)
