"""`kernvet tolerance`"""

import signal
import sys
from contextlib import closing
from typing import Any, NoReturn

import click
from rich.console import Console

from kernvet.cli.options import Amount
from kernvet.cli.running import Progress
from kernvet.judge.settings import Settings
from kernvet.judge.tolerance import advise
from kernvet.problems.suite import Problem
from kernvet.reports import terminal
from kernvet.reports import tolerance as report
from kernvet.results import BadInput, ExitCode


def _assignments(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in text.partition("=")] for text in texts]
    for text, pair in zip(texts, pairs, strict=True):
        if not all(pair):
            raise click.BadParameter(f"{text!r} is not NAME=VALUE.")
    return {name: value for name, _, value in pairs}


@click.command()
@click.argument("path", metavar="PROBLEM")
@click.option("--atol", type=Amount(min=0), metavar="X", help="Assess this tolerance. --rtol then defaults to 0.")
@click.option("--rtol", type=Amount(min=0), metavar="X", help="Assess this tolerance. --atol then defaults to 0.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
@click.option("--seed", type=int, default=0, show_default=True, help="Decides every input and weight.")
@click.option("--device", default="auto", show_default=True, help="cpu, or cuda, npu, mlu or gcu with an optional :N.")
@click.option(
    "--set",
    "overrides",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_assignments,
    help="Override a constant of the problem. Those computed from it follow.",
)
@click.option("--mode", type=click.Choice(["eval", "train"]), default="eval", show_default=True, help="Of the model.")
@click.option("--precision", type=click.Choice(["tf32", "fp16", "bf16"]), help="Make room for this cheaper arithmetic.")
def tolerance(path: str, as_json: bool, seed: int, mode: str, overrides: dict[str, str], **chosen: Any) -> None:
    """Find the atol and rtol that PROBLEM needs.

    For each output: the allclose tolerance that honest rounding needs against the reference's own result, the ops that
    the rounding comes from, and what the tolerance lets through.

    Exits 0 with an answer, 3 if there is none; 2 on wrong usage or a broken problem.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="replace")  # a terminal that is not UTF-8
    try:
        with closing(Progress()) as progress:
            progress.subject = path
            advice = advise(Problem(path, seed, mode, overrides), Settings(**chosen), progress)
    except BadInput as error:
        _stop(f"error: {error}", ExitCode.USAGE)
    except KeyboardInterrupt:
        _stop("Interrupted.", ExitCode.INTERRUPTED)
    if as_json:
        click.echo(report.line(advice))
    else:
        Console(soft_wrap=True, highlight=False).print(report.report(advice))
    sys.exit(ExitCode.INCONCLUSIVE if advice.reason else ExitCode.PASSED)


def _stop(message: str, code: ExitCode) -> NoReturn:
    click.echo(terminal.plain(message).plain, err=True)
    sys.exit(code)
