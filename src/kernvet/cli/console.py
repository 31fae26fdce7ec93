"""What the commands share: the record, progress on standard error, results on standard output, and the exit code."""

import errno
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import IO, Any, NoReturn

import click
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from kernvet.core.options import Options
from kernvet.core.result import BadInput, ExitCode, Result, exit_code
from kernvet.judge.session import Session
from kernvet.process.interrupts import interruptible
from kernvet.records.format import Ending, Fields
from kernvet.records.writer import Logbook
from kernvet.reports import speed, terminal, text
from kernvet.reports.text import plain

LISTED = 5  # ids for one reason; the record has them all
OPTIONS = [
    click.option("--record", metavar="FILE", help="Write the plan, and each result as it ends, to this new file."),
    click.option("--overwrite", is_flag=True, help="Let --record replace an earlier record."),
    click.option("--fail-fast", is_flag=True, help="End the whole run at its first failing result."),
]
QUIET_SECONDS = 10.0  # between lines of progress in a log, where they cannot overwrite each other
UNCHANGED_SECONDS = 120.0  # before the same line is repeated there, for a CI service that ends silent jobs


def record_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(OPTIONS):
        command = option(command)
    return command


def logbook(chosen: dict[str, Any]) -> Logbook:
    """Takes its options out of `chosen`."""
    path, overwrite, fail_fast = (chosen.pop(name) for name in ("record", "overwrite", "fail_fast"))
    if overwrite and path is None:
        raise click.UsageError("--overwrite needs --record FILE.")
    if path in ("", "-"):
        raise click.UsageError("--record needs a file's name. --json prints results on standard output.")
    return Logbook(path, overwrite=overwrite, fail_fast=fail_fast)


def begin(log: Logbook, cases: Sequence[Fields], settings: Options, /, **more: Any) -> None:
    log.begin(["kernvet", *sys.argv[1:]], asdict(settings) | more | {"fail_fast": log.fail_fast})
    log.plan(cases)


@contextmanager
def kept(log: Logbook) -> Iterator[None]:
    """However the run ends, its record says so, and standard error says what was not run."""
    ending, message = Ending.FINISHED, None
    try:
        yield
    except (KeyboardInterrupt, BrokenPipeError):
        ending = Ending.INTERRUPTED
        raise
    except BaseException as error:
        ending, message = Ending.ERROR, str(error)
        raise
    finally:
        log.end(ending, message)
        if ending is not Ending.ERROR or len(log.not_run) < log.planned:  # else the error says it all
            for line in _not_run(log):
                print(plain(line).plain, file=sys.stderr)


def _not_run(log: Logbook) -> Iterator[str]:
    by_reason = defaultdict(list)
    for id, reason in log.not_run.items():
        by_reason[reason].append(id)
    for reason, ids in by_reason.items():
        yield f"{len(ids):,} of {log.planned:,} not run: {reason}"
        yield from (f"  {id}" for id in ids[:LISTED])
        if len(ids) > LISTED:
            yield f"  and {len(ids) - LISTED:,} more"


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit 1, as a failing kernel does."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def console_on(file: IO[str] | None = None) -> Console:
    """It leaves wrapping to the terminal, so that a command can be copied."""
    return _Console(soft_wrap=True, highlight=False, file=file)


class Progress:
    def __init__(self) -> None:
        self.subject = self._last = ""
        self._console, self._printed = _Console(stderr=True, soft_wrap=True), time.monotonic()
        self._spinner = Spinner("dots")
        self._live = Live(
            self._spinner, console=self._console, transient=True, refresh_per_second=4, redirect_stdout=False
        )

    def __call__(self, step: str) -> None:
        line = plain(f"{self.subject}: {step}")
        if self._console.is_terminal:
            self._spinner.update(text=line)
            self._live.start()
        elif time.monotonic() - self._printed > (UNCHANGED_SECONDS if line.plain == self._last else QUIET_SECONDS):
            self._console.print(line)
            self._printed, self._last = time.monotonic(), line.plain

    def close(self) -> None:
        if self._live.is_started:
            self._live.stop()


def run(
    settings: Options,
    as_json: bool,
    results_of: Callable[[Session, Progress], Iterator[Result]],
    log: Logbook | None = None,
    *,
    verbose: bool = False,
) -> NoReturn:
    results, log = [], log or Logbook()
    with opened(settings, log) as (session, progress, console):
        for result in results_of(session, progress):
            log.result(result.to_json())
            progress.close()
            results.append(result)
            if as_json:
                print(text.line(result), flush=True)
            else:
                console.print(*([""] if len(results) > 1 else []), terminal.report(result, verbose=verbose), sep="\n")
            if log.stopped:
                break
        if len(results) > 1 and not as_json:
            console.print("", terminal.tally(results), sep="\n")
            if results[0].swept:
                console.print("", speed.table(results), sep="\n")
    sys.exit(exit_code(result.verdict for result in results))


@contextmanager
def opened(settings: Options, log: Logbook | None = None) -> Iterator[tuple[Session, Progress, Console]]:
    progress = Progress()
    with ending(), Session(settings, progress) as session, kept(log or Logbook()), closing(progress):
        yield session, progress, console_on()


@contextmanager
def ending() -> Iterator[None]:
    """Bad input and an interrupt each get their message and their exit code."""
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="replace")  # a terminal that is not UTF-8
    try:
        with interruptible():
            yield
    except BadInput as error:
        _stop(ExitCode.USAGE, f"error: {error}", error.remedy and terminal.REMEDIES[error.remedy])
    except KeyboardInterrupt:
        _stop(ExitCode.INTERRUPTED, "Interrupted.")


def _stop(code: ExitCode, *lines: str | None) -> NoReturn:
    for line in filter(None, lines):
        print(plain(line).plain, file=sys.stderr)
    sys.exit(code)
