"""`kernvet bench`. argparse reads its flags, since scripts that call auto_bench may rely on what that accepts."""

import argparse
import math
import sys
from collections.abc import Iterator
from dataclasses import replace

import click

from kernvet.cli.console import opened
from kernvet.core.options import TIMEOUT, Options, Schedule
from kernvet.core.result import BadInput, ExitCode, Verdict
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.reports import bench as report
from kernvet.reports import text
from kernvet.tools.bench import judge

ABOUT = "Check and time a pair of files, with auto_bench's flags, output and exit codes."
EXITS = "Exits 0 on a pass; 1 on anything else, a missing file or a bad count included; 2 on flags that do not parse."
# None of our own flags may start like one of auto_bench's, or its short forms would turn ambiguous.
VALUES = [
    ("--v0_file", str, None, "FILE", "The problem: Model, get_inputs() and get_init_inputs()."),
    ("--v1_file", str, None, "FILE", "The candidate: ModelNew."),
    ("--seed", int, 42, "N", "Decides every input and weight, and is set before each call."),
    ("--atol", float, 1e-2, "X", "The absolute tolerance."),
    ("--rtol", float, 1e-2, "X", "The relative tolerance."),
    ("--warmup", int, 200, "N", "Calls of each side before the timed ones."),
    ("--repeat", int, 500, "N", "Timed calls of each side."),
    ("--device", str, "auto", "NAME", "cpu, or cuda, npu, mlu or gcu with an optional :N."),
    ("--timeout", float, TIMEOUT, "SECONDS", "For one call, compiling aside."),
]
SWITCHES = {
    "--fail-fast": "Changes nothing: there is one pair.",
    "--full-traceback": "Print the candidate's traceback on standard error.",
    "--math-sdpa": "Run torch's attention on its math backend, on both sides.",
    "--sandbox": "Confine the candidate: no network, and none of your files but its own. Exits 2 if it cannot.",
    "--json": "Print one result as JSON, in place of auto_bench's lines.",
}


@click.command(help=ABOUT, add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
def bench(words: tuple[str, ...]) -> None:
    chosen = _parser().parse_args(words)
    if complaint := next(_complaints(chosen), None):
        print(text.plain(f"error: {complaint}").plain, file=sys.stderr)
        sys.exit(ExitCode.FAILED)
    pair = Pair(Problem(chosen.v0_file, chosen.seed, math_sdpa=chosen.math_sdpa), chosen.v1_file)
    plan = Schedule(cache="warm", warmup=chosen.warmup, calls=chosen.repeat)  # auto_bench flushes no cache
    settings = Options(chosen.device, atol=chosen.atol, rtol=chosen.rtol, timeout=chosen.timeout, plan=plan)
    with opened(replace(settings, sandbox=chosen.sandbox)) as (session, progress, _):
        if chosen.sandbox:
            session.start()
        progress.subject = "bench"
        result, warnings = judge(session, pair)
        progress.close()
        for line in report.remarks(result, warnings, tracebacks=chosen.full_traceback):
            print(line, file=sys.stderr)
        print(*[text.line(result)] if chosen.json else report.lines(result), sep="\n", flush=True)
    sys.exit(ExitCode.PASSED if result.verdict is Verdict.PASS else ExitCode.FAILED)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kernvet bench", description=ABOUT, epilog=EXITS)
    for flag, kind, default, metavar, told in VALUES:
        shown = "" if default is None else f" [default: {default}]"
        parser.add_argument(flag, type=kind, default=default, metavar=metavar, help=told + shown)
    for flag, told in SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=told)
    return parser


def _complaints(chosen: argparse.Namespace) -> Iterator[str]:
    for flag in ("v0_file", "v1_file"):
        if complaint := _of_file(getattr(chosen, flag)):
            yield f"--{flag}: {complaint}"
    for flag, least in {"warmup": 0, "repeat": 1, "atol": 0, "rtol": 0}.items():
        if not least <= (value := getattr(chosen, flag)) < math.inf:
            yield f"--{flag} is {value}. Give a finite number, {least} or more."
    if not 0 < chosen.timeout <= 1e6:
        yield f"--timeout is {chosen.timeout}. Give seconds, above 0 and up to a million."


def _of_file(path: str | None) -> str:
    if path is None:
        return "it is missing. Name a Python file."
    try:
        require_file(path)
    except BadInput as error:
        return str(error)
    return "" if path.endswith(".py") else f"{path} does not end in .py."
