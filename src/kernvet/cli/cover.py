"""`kernvet cover`"""

import sys

import click

from kernvet.cli.console import console_on, ending
from kernvet.core.result import ExitCode
from kernvet.problems.suites import load_suites
from kernvet.problems.suites.loader import families_of, quietly
from kernvet.reports import holes as report
from kernvet.space.holes import find_holes


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--strength", type=click.IntRange(min=1), default=2, show_default=True, metavar="T", help="Combine up to T knobs."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
def cover(paths: tuple[str, ...], strength: int, as_json: bool) -> None:
    """Find what the suites in the FILEs can never draw.

    A hole is a smallest combination of knobs' values that no suite of a family can draw and no `where` rules out.
    Holes are grouped by the change that would fill them. No kernel is run.

    Exits 0 without holes, 1 with, else 3 if a combination could not be decided; 2 on wrong usage or a broken file.
    """
    with ending():
        suites = dict.fromkeys(suite for path in paths for suite in load_suites(path))
        with quietly():
            found = [
                find_holes([(suite.name, suite.space) for suite in members], strength, name=name)
                for name, members in families_of(suites)
            ]
    if as_json:
        click.echo(report.line(found))
    else:
        console_on().print(report.report(found))
    undecided = ExitCode.INCONCLUSIVE if any(family.undecided for family in found) else ExitCode.PASSED
    sys.exit(ExitCode.FAILED if any(family.causes for family in found) else undecided)
