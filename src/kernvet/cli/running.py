"""What judging commands share: progress on standard error, results on standard output, and the exit code."""

import errno
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO, NoReturn

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from kernvet.cli import recording
from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.records.logbook import Logbook
from kernvet.reports import jsonlines, sweep, terminal
from kernvet.reports.pointers import pointer
from kernvet.results import BadInput, ExitCode, Result, exit_code
from kernvet.runtime.interrupts import interruptible

QUIET_SECONDS = 10.0  # between lines of progress in a log, where they cannot overwrite each other
UNCHANGED_SECONDS = 120.0  # before the same line is repeated there, for a CI service that ends silent jobs


def console_on(file: IO[str] | None = None) -> Console:
    """It leaves wrapping to the terminal, so that a command can be copied."""
    return Console(soft_wrap=True, highlight=False, file=file)


class Progress:
    def __init__(self) -> None:
        self.subject = self._last = ""
        self._console, self._printed = Console(stderr=True, soft_wrap=True), time.monotonic()
        self._spinner = Spinner("dots")
        self._live = Live(
            self._spinner, console=self._console, transient=True, refresh_per_second=4, redirect_stdout=False
        )

    def __call__(self, step: str) -> None:
        text = terminal.plain(f"{self.subject}: {step}")
        if self._console.is_terminal:
            self._spinner.update(text=text)
            self._live.start()
        elif time.monotonic() - self._printed > (UNCHANGED_SECONDS if text.plain == self._last else QUIET_SECONDS):
            self._console.print(text)
            self._printed, self._last = time.monotonic(), text.plain

    def close(self) -> None:
        if self._live.is_started:
            self._live.stop()


def run(
    settings: Settings,
    as_json: bool,
    results_of: Callable[[Session, Progress], Iterator[Result]],
    log: Logbook | None = None,
) -> NoReturn:
    results, log = [], log or Logbook()
    with opened(settings, log) as (session, progress, console):
        for result in results_of(session, progress):
            log.result(result.to_json())
            progress.close()
            results.append(result)
            if as_json:
                print(jsonlines.line(result), flush=True)
            else:
                console.print(*([""] if len(results) > 1 else []), terminal.report(result), sep="\n")
            if log.stopped:
                break
        if len(results) > 1 and not as_json:
            console.print("", terminal.tally(results), sep="\n")
            if results[0].swept:
                console.print("", sweep.table(results), sep="\n")
    sys.exit(exit_code(result.verdict for result in results))


@contextmanager
def opened(settings: Settings, log: Logbook | None = None) -> Iterator[tuple[Session, Progress, Console]]:
    progress = Progress()
    with ending(), Session(settings, progress) as session, recording.kept(log or Logbook()), closing(progress):
        yield session, progress, console_on()


@contextmanager
def ending() -> Iterator[None]:
    """Whatever ends the command early gets its message and its exit code."""
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="replace")  # a terminal that is not UTF-8
    try:
        with interruptible():
            yield
    except BadInput as error:
        _stop(f"error: {error}", ExitCode.USAGE)
    except KeyboardInterrupt:
        _stop("Interrupted.", ExitCode.INTERRUPTED)
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:  # a traceback would exit 1, as a failing kernel does
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _stop(f"error: A write failed: {error.strerror}.", ExitCode.USAGE)


def _stop(message: str, code: ExitCode) -> NoReturn:
    for line in filter(None, (message, pointer(message))):
        print(terminal.plain(line).plain, file=sys.stderr)
    sys.exit(code)
