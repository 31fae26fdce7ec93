"""--kernvet-record. The process that runs the cases adds to their reports, and the one that gets the reports writes.

Under xdist those are different processes, and the second collects nothing. So the plan travels too, on the report of
the first item's set-up, which is ahead of any result.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import pytest

from kernvet.core.codec import restored
from kernvet.core.result import BadInput, Result
from kernvet.judge.account import skipped
from kernvet.pytest_plugin.adoption import blank, result_in
from kernvet.pytest_plugin.items import KernelCase, Run
from kernvet.records.format import Ending, Fields
from kernvet.suites.run import planned

CARRIED = "kernvet_record"  # a report's attribute. It holds JSON text, since xdist cannot send every string


@dataclass(frozen=True)
class Unrun:
    id: str
    reason: str


@dataclass(frozen=True)
class Carried:
    """What one report adds to the record."""

    plan: tuple[Fields, ...] | None = None  # the record's own entries, which are written as they come
    result: Result | None = None
    unrun: Unrun | None = None


def register(config: pytest.Config) -> None:
    config.pluginmanager.register(_Sender())
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Recorder(config))


class _Sender:
    planned = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Iterator[None]:
        outcome: Any = yield
        if outcome.excinfo is not None:
            return
        report = outcome.get_result()
        told = _outcome(item, report) if isinstance(item, KernelCase) else Carried()
        if not self.planned:
            adopted = item.config.getoption("kernvet")
            items = [each for each in item.session.items if adopted or isinstance(each, KernelCase)]
            told = replace(told, plan=tuple(map(_planned, items)))
            self.planned = True
        if told != Carried():
            setattr(report, CARRIED, json.dumps(asdict(told)))


def _planned(item: pytest.Item) -> Fields:
    if isinstance(item, KernelCase):
        return planned(item.examiner.located, item.case)
    named = blank(item)
    return {"id": named.id, "problem": named.problem, "candidate": named.candidate}


def _outcome(item: KernelCase, report: pytest.TestReport) -> Carried:
    if report.when == "call" and item.result:
        return Carried(result=item.result)
    if report.when == "teardown" or report.passed:
        return Carried()
    words = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext.strip().split("\n")[-1]
    located = item.examiner.located
    if not report.skipped:
        return Carried(unrun=Unrun(located.id(item.case), words))
    marked = skipped(located.pair(item.case), words.removeprefix("Skipped: "))
    return Carried(result=replace(marked, id=located.id(item.case)))


class _Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.run, self.planned = config, Run.of(config), False
        self.log = self.run.log
        self.ending = Ending.ERROR  # until the session has finished
        self.error: str | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        command = ["pytest", *map(str, self.config.invocation_params.args)]
        settings = asdict(self.run.settings) | asdict(self.run.extent)
        if precision := self.config.getoption("kernvet_precision"):
            settings["precision"] = precision
        try:
            self.log.begin(command, settings | {"fail_fast": self._most_failures == 1}, "--kernvet-overwrite")
        except BadInput as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:  # its cases are in no plan
            self.error = self.error or f"pytest could not collect {report.nodeid}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        told = restored(Carried, json.loads(getattr(report, CARRIED, "{}")))
        with self._stopping():
            if told.plan is not None and not self.planned:
                self.planned = True
                self.log.plan(told.plan)
            if result := told.result or result_in(report):
                self.log.result(result.to_json())
            if told.unrun:
                self.log.pass_over([told.unrun.id], told.unrun.reason)
                self.error = self.error or told.unrun.reason

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.error or exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            self.ending = Ending.ERROR
        elif 0 < self._most_failures <= session.testsfailed and self.log.not_run:
            self.ending = Ending.FAIL_FAST
        else:
            self.ending = Ending.INTERRUPTED if exitstatus == pytest.ExitCode.INTERRUPTED else Ending.FINISHED

    def pytest_unconfigure(self) -> None:
        """After the terminal summary, which finds the causes."""
        try:
            self.log.end(self.ending, self.error)
        except BadInput as error:
            raise pytest.UsageError(str(error)) from None

    @property
    def _most_failures(self) -> int:
        return self.config.getoption("maxfail", None) or 0

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.error = str(error)
            pytest.exit(self.error, returncode=pytest.ExitCode.USAGE_ERROR)
