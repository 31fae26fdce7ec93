"""What `check` and `run` share in accounting for a run: its record, --fail-fast, and what was not run."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import click

from kernvet.judge.settings import Settings
from kernvet.records.format import Ending, Fields
from kernvet.records.logbook import Logbook
from kernvet.reports import terminal

LISTED = 5  # ids for one reason; the record has them all
OPTIONS = [
    click.option("--record", metavar="FILE", help="Write the plan, and each result as it ends, to this new file."),
    click.option("--overwrite", is_flag=True, help="Let --record replace an earlier record."),
    click.option("--fail-fast", is_flag=True, help="End the whole run at its first failing result."),
]


def options(command: Callable[..., Any]) -> Callable[..., Any]:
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


def begin(log: Logbook, cases: Sequence[Fields], settings: Settings, /, **more: Any) -> None:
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
                print(terminal.plain(line).plain, file=sys.stderr)


def _not_run(log: Logbook) -> Iterator[str]:
    by_reason = defaultdict(list)
    for id, reason in log.not_run.items():
        by_reason[reason].append(id)
    for reason, ids in by_reason.items():
        yield f"{len(ids):,} of {log.planned:,} not run: {reason}"
        yield from (f"  {id}" for id in ids[:LISTED])
        if len(ids) > LISTED:
            yield f"  and {len(ids) - LISTED:,} more"
