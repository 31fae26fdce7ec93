"""The order and the sections of --help, and what to say of a command that there is not."""

import difflib
import os
import shlex
from collections.abc import Sequence

import click

COMMANDS = {
    "Judge": "check run batch bench replay",
    "Read a record": "report diff score",
    "Ask, with no candidate": "doctor audit tolerance cover",
}
OPTIONS = {
    "The problem": "--set --sweep --env --mode --math-sdpa --workloads --workload",
    "What counts as right": "--precision --allow --atol --rtol --workload-tolerance --require-kernel",
    "What is asked": "--probe --skip --backward --graph --nonfinite --deterministic --target",
    "Timing": "--no-timing --baseline --cache --budget",
    "Limits on a candidate": "--timeout --compile-timeout --memory-limit --sandbox --sandbox-read",
    "Failures and records": "--first-failure --fail-fast --save --record --overwrite",
}
LONG_LIST = 15  # options; a shorter list needs no sections
START = """\b
Start with:
  kernvet doctor                               what this machine can judge
  kernvet check problem.py kernel.py           one kernel
  kernvet batch RUN --problems KernelBench     a KernelBench run

In a test, use kernvet.verify(kernel, reference, *args). Each command has its own --help."""
ELSEWHERE = {"verify": "check", "test": "run", "eval": "batch", "help": "--help", "version": "--version"}


def write(
    formatter: click.HelpFormatter, rows: dict[str, tuple[str, str]], sections: dict[str, str], rest: str
) -> None:
    """`rows` by name. Those that no section lists come first, under the heading `rest`."""
    listed = {heading: [name for name in names.split() if name in rows] for heading, names in sections.items()}
    others = [name for name in rows if not any(name in names for names in listed.values())]
    for heading, names in {rest: others, **listed}.items():
        if names:
            with formatter.section(heading):
                formatter.write_dl([rows[name] for name in names])


def write_options(command: click.Command, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    options = [param for param in command.get_params(ctx) if isinstance(param, click.Option)]
    rows = {option.opts[0]: row for option in options if (row := option.get_help_record(ctx))}
    write(formatter, rows, OPTIONS if len(rows) > LONG_LIST else {}, "Options")


def meant(words: Sequence[str], commands: Sequence[str]) -> str | None:
    """The command line that these words, whose first is no command, may stand for."""
    first, *rest = words
    if os.path.isdir(first) or first.endswith((".py", ".json")):
        return shlex.join(["kernvet", "batch" if os.path.isdir(first) else "check" if rest else "run", *words])
    near = [ELSEWHERE[first]] if first in ELSEWHERE else difflib.get_close_matches(first, commands, 1, 0.7)
    return shlex.join(["kernvet", *near, *rest]) if near else None
