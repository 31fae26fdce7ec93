"""The options of a problem that is a definition."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from kernvet.judge.settings import Settings
from kernvet.problems.definitions import definition, found, workloads
from kernvet.problems.definitions.documents import is_json
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.results import BadInput

FILE = click.option(
    "--workloads",
    "workloads_file",
    metavar="FILE",
    help="A definition's workloads.  [default: those beside it, or in its dataset]",
)
SOME = click.option(
    "--workload",
    "uuids",
    metavar="UUID",
    multiple=True,
    help="Judge only this workload; its start will do. May be repeated.",
)
ONE = click.option("--workload", "uuid", metavar="UUID", help="The workload, if FILE is a definition.")
TOLERANCE = click.option(
    "--workload-tolerance", is_flag=True, help="Replace the envelope with each workload's max_atol and max_rtol."
)


def spread(pairs: list[Pair], path: str | None, uuids: Sequence[str]) -> list[Pair]:
    """The pairs of one problem, at each of its workloads. Whatever is wrong with those is said before any is run."""
    problem = pairs[0].problem
    if not is_json(problem.path) or problem.suite is not None:
        if solution := next((pair.candidate for pair in pairs if is_json(pair.candidate)), None):
            raise BadInput(f"{solution} is JSON, and a solution needs a definition. {problem.path} is not one.")
        if path or uuids:
            raise BadInput(f"--workloads and --workload are for a definition, and {problem.path} is not one.")
        return pairs
    require_file(problem.path)
    defined, spread = definition.read(problem.path), []
    for chosen in found.problems_of(problem, path, uuids):
        for pair in pairs:
            workloads.Workload(defined, chosen.workload or {}, pair.problem.overrides).require_files()
            spread.append(replace(pair, problem=replace(pair.problem, workload=chosen.workload)))
    return spread


def tolerances(problem: Problem, settings: Settings) -> dict[str, Any]:
    """The settings that --workload-tolerance stands for."""
    if problem.workload is None:
        raise BadInput(f"--workload-tolerance is for a definition, and {problem.path} is not one.")
    if settings.tolerances:
        raise BadInput("--workload-tolerance sets --atol and --rtol. Give one or the other.")
    return dict(zip(("atol", "rtol"), workloads.tolerances(problem.workload), strict=True))
