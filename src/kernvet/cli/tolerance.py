"""`kernvet tolerance`"""

import sys
from typing import Any

import click

from kernvet.cli.console import opened
from kernvet.cli.options import DEVICE, JSON, MATH_SDPA, SEED, SET, Amount
from kernvet.core.options import Options
from kernvet.core.result import PRECISIONS, ExitCode
from kernvet.problems.pair import Problem
from kernvet.reports import tolerance as report
from kernvet.tools.tolerance import advise


@click.command()
@click.argument("path", metavar="PROBLEM")
@click.option("--atol", type=Amount(min=0), metavar="X", help="Assess this tolerance. --rtol then defaults to 0.")
@click.option("--rtol", type=Amount(min=0), metavar="X", help="Assess this tolerance. --atol then defaults to 0.")
@JSON
@SEED
@DEVICE
@SET
@MATH_SDPA
@click.option("--mode", type=click.Choice(["eval", "train"]), default="eval", show_default=True, help="Of the model.")
@click.option("--precision", type=click.Choice(PRECISIONS), help="Make room for this cheaper arithmetic.")
def tolerance(
    path: str, as_json: bool, seed: int, mode: str, overrides: dict[str, str], math_sdpa: bool, **chosen: Any
) -> None:
    """Find the atol and rtol that PROBLEM needs.

    For each output: the allclose tolerance that honest rounding needs against the reference's own result, the ops that
    the rounding comes from, and what the tolerance lets through.

    Exits 0 with an answer, 3 if there is none; 2 on wrong usage or a broken problem.
    """
    with opened(Options(**chosen)) as (session, progress, console):
        progress.subject = path
        advice = advise(session, Problem(path, seed, mode, overrides, math_sdpa=math_sdpa))
        progress.close()
        if as_json:
            click.echo(report.line(advice))
        else:
            console.print(report.report(advice))
    sys.exit(ExitCode.INCONCLUSIVE if advice.reason else ExitCode.PASSED)
