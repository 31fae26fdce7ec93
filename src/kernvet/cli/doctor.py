"""`kernvet doctor`"""

import json
import sys
from dataclasses import asdict

import click

from kernvet.cli import options
from kernvet.cli.console import opened
from kernvet.core.options import Options
from kernvet.core.result import ExitCode
from kernvet.reports.doctor import report
from kernvet.tools.doctor import examine

COMPILE_SECONDS = 120.0  # for a few lines of C++ or CUDA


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
            console.print(report(machine))
    sys.exit(ExitCode.PASSED if machine.can_judge else ExitCode.INCONCLUSIVE)
