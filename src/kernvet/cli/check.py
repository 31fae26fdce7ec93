"""`kernvet check`"""

from collections.abc import Iterator
from typing import Any

import click

from kernvet.cli import options, recording, running, variants
from kernvet.cli.variants import Lists
from kernvet.judge.session import Session, require_file
from kernvet.results import Result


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
@variants.ENV
@variants.SWEEP
@options.timing
@recording.options
def check(path: str, candidates: tuple[str, ...], as_json: bool, flags: Lists, sweep: Lists, **chosen: Any) -> None:
    """Judge each CANDIDATE against PROBLEM.

    PROBLEM defines Model, get_inputs() and get_init_inputs(). A CANDIDATE defines ModelNew.

    Exits 0 if all pass, 1 if any fails, else 3 if any is inconclusive; 2 on wrong usage or a broken problem.
    """
    log = recording.logbook(chosen)
    problem, settings = options.split(path, **chosen)
    pairs = variants.pairs(problem, candidates, flags, sweep)

    def results(session: Session, progress: running.Progress) -> Iterator[Result]:
        for file in (path, *candidates):
            require_file(file)
        cases = [recording.planned(pair) for pair in pairs]
        told = {"seed": problem.seed, "mode": problem.mode, "set": problem.overrides, "math_sdpa": problem.math_sdpa}
        recording.begin(log, cases, settings, **told)
        for at, pair in enumerate(pairs):
            progress.subject = f"{pair.candidate} ({at + 1}/{len(pairs)})"
            yield session.check(pair)

    running.run(settings, as_json, results, log)
