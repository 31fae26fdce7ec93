"""`kernvet replay`"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from kernvet.cli import console, options
from kernvet.core.result import BadInput, Result
from kernvet.judge import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair


def _config(ctx: click.Context, param: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        config = None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}.") from None
    if text is not None and not isinstance(config, dict):
        raise click.BadParameter("it must be a JSON object, with a value for each knob.")
    return config


@click.command()
@click.argument("path", metavar="FILE")
@click.argument("candidate", required=False)
@click.option("--suite", metavar="NAME", help="A suite in FILE, in place of a CANDIDATE.")
@click.option("--config", metavar="JSON", callback=_config, help="The value of each of the suite's knobs.")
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
@click.option("--as-bench", is_flag=True, help="Seed each call and compare integers as `kernvet bench` does.")
@options.FILE
@options.ONE
@options.ONE_ENV
@options.judging
def replay(
    path: str,
    candidate: str | None,
    suite: str | None,
    config: dict[str, Any] | None,
    cases: tuple[str, ...],
    repeat: int,
    as_bench: bool,
    workloads_file: str | None,
    uuid: str | None,
    as_json: bool,
    flags: dict[str, str | None],
    **chosen: Any,
) -> None:
    """Rerun one case, as a finding spells it. Exits 1 while the fault stands."""
    problem, settings = options.split(path, **chosen)
    if (suite is None) != (config is None) or (suite is None) == (candidate is None):
        raise click.UsageError("give a CANDIDATE, or both --suite and --config. Copy the command from a finding.")
    if suite is not None and (problem.overrides or flags):
        raise click.UsageError("--set and --env are for a problem file. A suite's knobs are in --config.")
    pair = Pair(replace(problem, suite=suite, config=config or {}, as_bench=as_bench), candidate or path, flags)

    def results(session: Session, progress: console.Progress) -> Iterator[Result]:
        progress.subject = suite or pair.candidate
        one, *others = options.spread([pair], workloads_file, [uuid] if uuid else [])
        if others:
            raise BadInput(f"{path} has {len(others) + 1} workloads. Name one with --workload, as a finding does.")
        yield check.replay(session, Task(one, settings), cases, repeat)

    console.run(settings, as_json, results, verbose=True)  # its one line says which case was run
