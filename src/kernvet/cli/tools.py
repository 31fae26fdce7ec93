"""The commands that need no candidate: `kernvet doctor`, `audit`, `tolerance` and `cover`."""

import json
import sys
from dataclasses import asdict
from typing import Any

import click

from kernvet.cli import options
from kernvet.cli.console import console_on, ending, opened
from kernvet.core.options import Options
from kernvet.core.result import PRECISIONS, BadInput, ExitCode, exit_code
from kernvet.judge.session import Session
from kernvet.oracle.audit.shortcut import KINDS
from kernvet.problems.pair import Problem, require_file
from kernvet.problems.suites import families_of, load_suites, quietly
from kernvet.reports import audit as audit_report
from kernvet.reports import doctor as doctor_report
from kernvet.reports import holes as holes_report
from kernvet.reports import text
from kernvet.reports import tolerance as tolerance_report
from kernvet.space.holes import find_holes
from kernvet.tools.audit import steps
from kernvet.tools.audit.found import Audit
from kernvet.tools.doctor import examine
from kernvet.tools.tolerance import advise

COMPILE_SECONDS = 120.0  # for the doctor's few lines of C++ or CUDA
AMOUNT = options.Amount(min=0)


@click.command()
@options.JSON
@options.DEVICE
def doctor(as_json: bool, device: str) -> None:
    """Say what this machine can judge, and how to get the rest.

    Judges a small kernel of each kind, which takes some seconds. It installs nothing, and starts no cluster.

    Exits 0 if it can judge at all, and 3 if not.
    """
    with opened(Options(device, timing=False, compile_timeout=COMPILE_SECONDS)) as (session, progress, console):
        progress.subject = "doctor"
        machine = examine(session)
        progress.close()
        if as_json:
            click.echo(json.dumps(asdict(machine)))
        else:
            console.print(doctor_report.report(machine))
    sys.exit(ExitCode.PASSED if machine.can_judge else ExitCode.INCONCLUSIVE)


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
                console.print(*([""] if at else []), audit_report.report(found), sep="\n")
        if len(audits) > 1 and not as_json:
            console.print("", audit_report.tally(audits), sep="\n")
    sys.exit(exit_code(found.verdict for found in audits))


def _audited(session: Session, problem: Problem, alone: bool, **how: Any) -> Audit:
    try:
        return steps.audit(session, problem, **how)
    except BadInput as broken:
        if alone:
            raise
        return steps.unaudited(problem, str(broken))


@click.command()
@click.argument("path", metavar="PROBLEM")
@click.option("--atol", type=AMOUNT, metavar="X", help="Assess this tolerance. --rtol then defaults to 0.")
@click.option("--rtol", type=AMOUNT, metavar="X", help="Assess this tolerance. --atol then defaults to 0.")
@options.JSON
@options.SEED
@options.DEVICE
@options.SET
@options.MATH_SDPA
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
            click.echo(tolerance_report.line(advice))
        else:
            console.print(tolerance_report.report(advice))
    sys.exit(ExitCode.INCONCLUSIVE if advice.reason else ExitCode.PASSED)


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
        click.echo(holes_report.line(found))
    else:
        console_on().print(holes_report.report(found))
    undecided = ExitCode.INCONCLUSIVE if any(family.undecided for family in found) else ExitCode.PASSED
    sys.exit(ExitCode.FAILED if any(family.causes for family in found) else undecided)
