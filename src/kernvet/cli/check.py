"""`kernvet check`"""

from collections.abc import Iterator
from typing import Any

import click

from kernvet.cli import console, options
from kernvet.cli.options import Lists
from kernvet.core.result import Result
from kernvet.judge import check as judge
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.gpu_mode import manifest
from kernvet.problems.pair import require_file


@click.command()
@click.argument("path", metavar="PROBLEM")
@click.argument("candidates", metavar="CANDIDATE...", nargs=-1, required=True)
@options.judging
@options.probe_list("--probe", "probes", "Run only these probes, after `given`.")
@options.probe_list("--allow", "allow", "Make notes of these probes' failures, as with sizes,layout for a benchmark.")
@click.option("--nonfinite", is_flag=True, help="Also pass NaN and infinity in.")
@click.option(
    "--repeat",
    type=click.IntRange(min=2),
    metavar="N",
    help="Rerun the failing case, or the first draw, this often, and give each kind of failure its rate.",
)
@click.option("--first-failure", is_flag=True, help="End each candidate's check at its first finding.")
@click.option("--save", metavar="DIR", help="Keep each failing case here, with a script that shows it without kernvet.")
@options.ENV
@options.SWEEP
@options.FILE
@options.SOME
@options.TOLERANCE
@options.timing
@options.VERBOSE
@console.record_options
def check(
    path: str, candidates: tuple[str, ...], as_json: bool, verbose: bool, flags: Lists, sweep: Lists, **chosen: Any
) -> None:
    """Judge each CANDIDATE against PROBLEM.

    PROBLEM defines Model, get_inputs() and, if Model takes arguments, get_init_inputs(). A CANDIDATE defines ModelNew.
    In place of those classes, each file may hold one plain function.

    Or PROBLEM is a definition (JSON), which is judged at each of its workloads. A CANDIDATE is then a solution (JSON),
    or a Python file that defines run or ModelNew.

    Or PROBLEM is a gpu-mode task (task.yml), which is judged at each of its tests. A CANDIDATE defines custom_kernel.

    Exits 0 if all pass, 1 if any fails, else 3 if any is inconclusive; 2 on wrong usage or a broken problem.
    """
    log, path = console.logbook(chosen), manifest.meant_by(path)
    file, uuids, tolerant = (chosen.pop(name) for name in ("workloads_file", "uuids", "workload_tolerance"))
    problem, settings = options.split(path, **chosen)
    named = options.pairs(problem, candidates, flags, sweep)

    def results(session: Session, progress: console.Progress) -> Iterator[Result]:
        for each in (path, *candidates):
            require_file(each)
        pairs = options.spread(named, file, uuids)
        terms = [options.tolerances(pair.problem, settings) if tolerant else {} for pair in pairs]
        cases = [p.planned() | ({"settings": own} if own else {}) for p, own in zip(pairs, terms, strict=True)]
        told = {"seed": problem.seed, "mode": problem.mode, "set": problem.overrides, "math_sdpa": problem.math_sdpa}
        console.begin(log, cases, settings, **told)
        for at, pair in enumerate(pairs):
            progress.subject = f"{pair.candidate} ({at + 1}/{len(pairs)})"
            yield judge.check(session, Task(pair, settings).using(**terms[at]))

    console.run(settings, as_json, results, log, verbose=verbose)
