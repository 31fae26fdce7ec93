"""`kernvet replay`"""

from collections.abc import Iterator
from typing import Any

import click

from kernvet.cli import options, running
from kernvet.judge.session import Session
from kernvet.problems.suite import Case, Suite
from kernvet.results import Result


@click.command()
@click.argument("path", metavar="PROBLEM")
@click.argument("candidate")
@click.option(
    "--case",
    "cases",
    metavar="ID",
    multiple=True,
    required=True,
    help="The last one given is judged, after the others have run.",
)
@click.option(
    "--repeat",
    type=click.IntRange(min=1),
    metavar="N",
    default=1,
    help="Run them this often, each time in a fresh worker.",
)
@options.judging
def replay(path: str, candidate: str, cases: tuple[str, ...], repeat: int, as_json: bool, **chosen: Any) -> None:
    """Rerun one case, as a finding spells it. Exits 1 while the fault stands."""
    problem, settings = options.split(path, **chosen)

    def results(session: Session, progress: running.Progress) -> Iterator[Result]:
        progress.subject = candidate
        yield session.replay(Suite(problem, candidate), [Case.parse(case) for case in cases], repeat)

    running.run(settings, as_json, results)
