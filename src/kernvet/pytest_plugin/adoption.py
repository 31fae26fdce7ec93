"""--kernvet: watches each ordinary test, and fails it for what the judge finds. It never makes one pass."""

import ast
import importlib
import json
import os
import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import pytest
from _pytest.assertion import rewrite

from kernvet.core.aborts import Abort
from kernvet.core.codec import restored
from kernvet.core.options import Options
from kernvet.core.result import BadInput, Code, Result
from kernvet.judge import policy
from kernvet.pytest_plugin.items import KernelCase
from kernvet.reports import assertions
from kernvet.reports.text import plain

JUDGED = "kernvet_result"  # a report's attribute: JSON text, which xdist carries to its controller
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
WATCH = pytest.StashKey[Any]()


def start(config: pytest.Config, device: str) -> None:
    """Ahead of any conftest.py, which may ask for the device."""
    watching = importlib.import_module("kernvet.assertions.watch")
    try:
        opened = watching.install(device)
    except BadInput as error:
        raise pytest.UsageError(str(error).replace("--device", "--kernvet-device")) from None
    _stand_in(watching.rewrite)
    config.pluginmanager.register(_Watcher(config, lambda path: watching.Watch(path, opened)), "kernvet-watcher")


def _stand_in(adapted: Any) -> None:
    """pytest compiles test files itself. What it has cached, or would, is for runs without the stand-in."""
    module: Any = rewrite
    rewrite_asserts, read, write = module.rewrite_asserts, module._read_pyc, module._write_pyc

    def is_ours(path: object) -> bool:
        return str(path).startswith(PACKAGE)  # it is a plugin's, so pytest compiles that too

    def rewrite_both(tree: ast.Module, source: bytes, path: str | None = None, config: Any = None) -> None:
        rewrite_asserts(tree if is_ours(path) else adapted(tree), source, path, config)

    module.rewrite_asserts = rewrite_both
    module._read_pyc = lambda path, *rest: read(path, *rest) if is_ours(path) else None
    module._write_pyc = lambda state, code, *rest: is_ours(code.co_filename) and write(state, code, *rest)


def result_in(report: pytest.TestReport) -> Result | None:
    told = getattr(report, JUDGED, None)
    return restored(Result, json.loads(told)) if told else None


def blank(item: pytest.Item) -> Result:
    path, name = os.path.relpath(item.path, item.config.invocation_params.dir), item.nodeid.partition("::")[2]
    return Result(item.nodeid, path, name, policy.UNDECIDED, item.config.getoption("kernvet_seed"), "eval")


class _Watcher:
    def __init__(self, config: pytest.Config, watch: Any) -> None:
        self.config, self.watch, self.tally = config, watch, assertions.Tally()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Iterator[None]:
        if not isinstance(item, KernelCase):
            item.stash[WATCH] = self.watch(str(item.path))
        yield from self._watched(item)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        yield from self._watched(item)

    def _watched(self, item: pytest.Item) -> Iterator[None]:
        if WATCH not in item.stash:
            yield
            return
        outcome: Any = None
        try:
            with item.stash[WATCH].phase():
                outcome = yield
        except (Exception, Abort) as late:  # as a backend ends, it raises what the test caught or never heard of
            if outcome is None:
                raise
            outcome.force_exception(late)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Iterator[None]:
        outcome: Any = yield
        watch = item.stash.get(WATCH, None)
        if outcome.excinfo is not None or watch is None or watch.running:  # as for a subtest
            return
        report = outcome.get_result()
        if report.when == "setup" and report.passed:
            return
        del item.stash[WATCH]
        result = self._result(item, watch, report, call.excinfo.value if call.excinfo else None)
        self._amend(report, result)
        setattr(report, JUDGED, json.dumps(asdict(result)))

    def _result(self, item: pytest.Item, watch: Any, report: Any, error: BaseException | None) -> Result:
        if report.skipped and not hasattr(report, "wasxfail"):
            words = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            return policy.skipped(blank(item), words.removeprefix("Skipped: "))
        began, precision = time.monotonic(), self.config.getoption("kernvet_precision")
        chosen = ["--kernvet-precision", precision] if precision else []
        named = blank(item)
        replay = shlex.join(["pytest", "--kernvet", *chosen, f"{named.problem}::{named.candidate}"])
        result: Result = watch.result(named, error, replay, precision)
        expected = getattr(report, "wasxfail", None)
        if expected is not None and result.verdict.failed:
            result = policy.as_declared(result, [(result.verdict, expected or "xfail")], Options())
        return replace(result, seconds=report.duration + time.monotonic() - began)

    def _amend(self, report: Any, result: Result) -> None:
        told = assertions.account(result).plain
        if result.verdict.failed:
            if report.failed and not _ended_by_a_fault(result):
                report.sections.append(("kernvet", told))
            else:
                report.outcome, report.longrepr = "failed", told
        elif report.failed and result.code is Code.MACHINE:
            reason = plain(f"inconclusive: {result.reason}").plain
            if self.config.getoption("kernvet_allow_inconclusive"):
                report.outcome, report.longrepr = "skipped", (result.problem, (report.location[1] or 0) + 1, reason)
            else:
                report.sections.append(("kernvet", f"{reason}. --kernvet-allow-inconclusive skips such tests."))
        elif report.failed and told:
            report.sections.append(("kernvet", told))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(self.config, "workerinput") and (result := result_in(report)):
            self.tally.add(result)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.tally.tests:
            terminalreporter.section("kernvet")
            terminalreporter.write_line(assertions.summary(self.tally, self.config.getoption("verbose") > 0).plain)


def _ended_by_a_fault(result: Result) -> bool:
    """Its traceback would show the interpreter, or what followed from a race."""
    return any(finding.probe in ("memory", "races") for finding in result.findings)
