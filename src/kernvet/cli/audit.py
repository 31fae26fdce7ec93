"""`kernvet audit`"""

import sys
from typing import Any

import click

from kernvet.cli import options
from kernvet.cli.console import opened
from kernvet.core.options import Options
from kernvet.core.result import BadInput, exit_code
from kernvet.judge.session import Session
from kernvet.oracle.audit.shortcut import KINDS
from kernvet.problems.pair import Problem, require_file
from kernvet.reports import audit as report
from kernvet.reports import text
from kernvet.tools.audit import steps
from kernvet.tools.audit.found import Audit

AMOUNT = options.Amount(min=0)


def _shortcuts(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name.partition(":")[0] not in KINDS:
            raise click.BadParameter(f"{name!r} is not a shortcut. Their kinds are: {', '.join(KINDS)}.")
    return names


@click.command()
@click.argument("paths", metavar="PROBLEM...", nargs=-1, required=True)
@click.option("--atol", type=AMOUNT, metavar="X", help="In place of KernelBench's rule. --rtol then defaults to 0.")
@click.option("--rtol", type=AMOUNT, metavar="X", help="In place of KernelBench's rule. --atol then defaults to 0.")
@click.option(
    "--only", metavar="NAME", multiple=True, callback=_shortcuts, help="Try only this shortcut, or those of this kind."
)
@options.JSON_LINES
@options.SEED
@options.DEVICE
@options.SET
@click.option(
    "--mode",
    type=click.Choice(["eval", "train"]),
    help="Of the model.  [default: train where that matters, as in KernelBench; eval with --atol or --rtol]",
)
def audit(
    paths: tuple[str, ...], only: tuple[str, ...], as_json: bool, seed: int, mode: str | None, **chosen: Any
) -> None:
    """Say whether each PROBLEM can be passed unsolved.

    Tries zeros, a constant, the input itself, and ignoring each input and parameter, under KernelBench's rule and under
    kernvet's, and says what to change.

    Exits 0 if no shortcut passes, 1 if any does, else 3 if a problem could not be audited; 2 on wrong usage, or if the
    only problem is broken.
    """
    overrides, audits = chosen.pop("overrides"), list[Audit]()
    with opened(Options(**chosen)) as (session, progress, console):
        for path in paths:
            require_file(path)
        session.start()  # a device that cannot be opened is no problem's fault
        for at, path in enumerate(paths):
            progress.subject = f"{path} ({at + 1}/{len(paths)})"
            problem = Problem(path, seed, mode or "eval", overrides)
            audits.append(found := _audited(session, problem, len(paths) == 1, only=only, own_mode=mode is None))
            progress.close()
            if as_json:
                print(text.line(found), flush=True)
            else:
                console.print(*([""] if at else []), report.report(found), sep="\n")
        if len(audits) > 1 and not as_json:
            console.print("", report.tally(audits), sep="\n")
    sys.exit(exit_code(found.verdict for found in audits))


def _audited(session: Session, problem: Problem, alone: bool, **how: Any) -> Audit:
    try:
        return steps.audit(session, problem, **how)
    except BadInput as broken:
        if alone:
            raise
        return steps.unaudited(problem, str(broken))
