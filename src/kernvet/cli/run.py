"""`kernvet run`"""

import sys
from dataclasses import asdict
from typing import Any

import click
from rich.console import Console

from kernvet.cli import options
from kernvet.cli.console import Progress, begin, console_on, logbook, opened, record_options
from kernvet.core.result import ExitCode, Result, Verdict, exit_code
from kernvet.judge.session import Session
from kernvet.records.writer import Logbook
from kernvet.reports import suites, text
from kernvet.reports.text import plain
from kernvet.suites.causes import RUNS
from kernvet.suites.plan import STRENGTH, Located, Planned, located_in
from kernvet.suites.run import Extent, enter_causes, in_order, planned, run_suite, with_causes
from kernvet.suites.summary import Summary

COUNT = click.IntRange(min=0)
EXTENT = ("seed", "cases", "strength", "shrink")


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--suite", "names", metavar="NAME", multiple=True, help="Run only this suite; may be repeated.")
@click.option("--cases", type=COUNT, metavar="N", help="Draws for each suite, before top-ups.  [default: its own]")
@click.option(
    "--strength",
    type=COUNT,
    metavar="T",
    default=STRENGTH,
    show_default=True,
    help="Top up until every valid combination of this many knobs is run. 0 adds nothing.",
)
@click.option(
    "--shrink",
    type=COUNT,
    metavar="RUNS",
    default=RUNS,
    show_default=True,
    help="Further runs for each suite that fails, to find its causes.",
)
@options.running
@options.probe_list("--probe", "probes", "Run these probes after `given`, in place of each suite's own.")
@options.probe_list("--allow", "allow", "Make notes of these probes' failures.")
@click.option("--first-failure", is_flag=True, help="End each suite at its first failure, without shrinking it.")
@record_options
def run(paths: tuple[str, ...], names: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Run the kv.Suites in each FILE. Cases that failed last time come first.

    Exits 1 if any case fails, else 3 if any is inconclusive or a whole suite is skipped; 2 if a suite is broken.
    """
    log = logbook(chosen)
    extent = Extent(**{name: chosen.pop(name) for name in EXTENT}, fail_fast=log.fail_fast)
    settings, summaries = options.vetted(**chosen), list[Summary]()
    if {"sizes", "timing"} & set(settings.probes):
        raise click.UsageError("a suite has no `sizes` or `timing` probe. Its space varies the sizes.")
    with opened(settings, log) as (session, progress, console):
        plans = [(located, extent.plan(located)) for located in located_in(paths, names)]
        printers = [(_Lines if as_json else _Printer)(*pair, log, progress, console) for pair in plans]
        cases = [planned(printer.located, case) for printer in printers for case in printer.cases]
        begin(log, cases, settings, **asdict(extent))
        for printer in printers:
            summaries.append(printer.run(session, extent))
            if log.stopped:
                break
        if len(summaries) > 1 and not as_json:
            console.print(suites.tally(summaries))
    excused = {located.suite.name for located, _ in plans if "inconclusive" in located.suite.allow}
    counted = [s.verdict for s in summaries if s.verdict is not Verdict.INCONCLUSIVE or s.name not in excused]
    sys.exit(exit_code(counted) if counted else ExitCode.PASSED)


class _Printer:
    def __init__(
        self, located: Located, plan: list[Planned], log: Logbook, progress: Progress, console: Console
    ) -> None:
        self.located, self.plan, self.cases = located, plan, in_order(located, plan)
        self.log, self.progress, self.console = log, progress, console
        self.held: list[Result] = []  # from the first failure on

    def run(self, session: Session, extent: Extent) -> Summary:
        self.console.print(plain(f"{self.located} · seed {extent.seed}", "bold"))
        summary = self.judge(session, extent)
        self.progress.close()
        self.console.print("", suites.report(summary, self.held), "", sep="\n")
        return summary

    def judge(self, session: Session, extent: Extent) -> Summary:
        self.progress.subject = self.located.suite.name
        summary = run_suite(session, self.located, self.plan, extent, self.told, self.cases)
        enter_causes(self.log, summary)
        if not self.log.stopped:
            self.log.pass_over(map(self.located.id, self.cases), "--first-failure ended its suite")
        return summary

    def told(self, result: Result, done: int, total: int) -> None:
        self.log.result(result.to_json())
        self.progress.subject = f"{self.located.suite.name} ({done}/{total})"
        self.held += [result] if self.held or result.verdict.failed else []
        self.show(result)

    def show(self, result: Result) -> None:
        if result.verdict.failed or result.verdict is Verdict.INCONCLUSIVE:
            self.progress.close()
            self.console.print(suites.case_line(result))


class _Lines(_Printer):
    """A failure's line waits for its cause, and those after it keep their order."""

    def run(self, session: Session, extent: Extent) -> Summary:
        try:
            summary = self.judge(session, extent)
            self.held = with_causes(self.held, summary)
        finally:
            for result in self.held:
                self._print(result)
        self.progress.close()
        console_on(sys.stderr).print(suites.closing(summary))
        return summary

    def show(self, result: Result) -> None:
        if not self.held:
            self._print(result)

    def _print(self, result: Result) -> None:
        self.progress.close()
        print(text.line(result), flush=True)
