"""The command line: a command is a function of its name, in the file that MODULES gives."""

import difflib
import errno
import importlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import click

from kernvet.core import __version__
from kernvet.core.result import ExitCode
from kernvet.process.descriptors import OUT_OF_DESCRIPTORS, hold_standard_streams, too_few

COMMANDS = {
    "Judge": "check run batch serve bench replay",
    "Read a record": "report diff score",
    "Ask, with no candidate": "doctor audit tolerance cover",
}
MODULES = {name: name for name in COMMANDS["Judge"].split()}
MODULES |= dict.fromkeys(COMMANDS["Read a record"].split(), "records")
MODULES |= dict.fromkeys(COMMANDS["Ask, with no candidate"].split(), "tools")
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
OF_A_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EBADF)  # the last, of a stream that was opened for reading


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


def nearest_command(words: Sequence[str], commands: Sequence[str]) -> str | None:
    """The command line that these words, whose first is no command, may stand for."""
    first, *rest = words
    if os.path.isdir(first) or first.endswith((".py", ".json")):
        return shlex.join(["kernvet", "batch" if os.path.isdir(first) else "check" if rest else "run", *words])
    near = [ELSEWHERE[first]] if first in ELSEWHERE else difflib.get_close_matches(first, commands, 1, 0.7)
    return shlex.join(["kernvet", *near, *rest]) if near else None


@contextmanager
def guarded() -> Iterator[None]:
    """A closed pipe, a full disk and too few descriptors end any command with their own exit codes, never with 1."""
    hold_standard_streams()
    try:
        try:
            yield
        finally:
            sys.stdout.flush()  # if it fails at exit instead, Python prints the error and exits 120
    except BrokenPipeError:  # the reader has had enough
        _leave(ExitCode.CLOSED_PIPE)
    except OSError as error:
        if error.errno not in (*OUT_OF_DESCRIPTORS, *OF_A_WRITE):
            raise
        _leave(ExitCode.USAGE, f"A write failed: {error.strerror}." if error.errno in OF_A_WRITE else too_few())


def _leave(code: ExitCode, message: str | None = None) -> NoReturn:
    with suppress(OSError):
        if message:
            print(f"error: {message}", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # what it still holds would fail again at exit
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


class Commands(click.Group):
    """Imports only the command that is run. click exits 1 on a closed pipe, so each of its steps is guarded."""

    def main(self, *args: Any, **options: Any) -> Any:
        with guarded():
            return super().main(*args, **options)

    def make_context(self, *args: Any, **options: Any) -> click.Context:
        with guarded():
            return super().make_context(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with guarded():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        found: click.Command = getattr(importlib.import_module(f"{__name__}.{MODULES[cmd_name]}"), cmd_name)
        found.format_options = partial(write_options, found)  # type: ignore[method-assign]
        return found

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        unknown = not (ctx.resilient_parsing or self.get_command(ctx, args[0]))
        if unknown and (meant := nearest_command(args, self.list_commands(ctx))):
            ctx.fail(f"No such command {args[0]!r}. Did you mean: {meant}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {name: self.get_command(ctx, name) for name in MODULES}
        rows = {name: (name, found.get_short_help_str(limit=120)) for name, found in commands.items() if found}
        write(formatter, rows, COMMANDS, "Commands")


@click.group(
    cls=Commands,
    epilog=START,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="kernvet")
def main() -> None:
    """Tells whether a kernel is right, and how fast it is, against a PyTorch reference."""
