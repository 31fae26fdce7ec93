"""Collects each module-level `kv.Suite` under pytest, and with --kernvet judges the other tests too.

pytest loads this in every run, so it imports nothing of kernvet's, and does nothing, until a test file has a suite
or a flag asks for more.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

IMPORTING = "kernvet.problems.suites"  # imported along with kv.Suite
PRECISIONS = ("tf32", "fp16", "bf16", "fp8")
REPORTED = "kernvet_case"  # the attribute of a KernelCase, and of its report, that tells the summary what was seen


def count(text: str) -> int:
    if (number := int(text)) < 0:
        raise ValueError(text)
    return number


def seconds(text: str) -> float:
    if not 0 < (number := float(text)) < float("inf"):
        raise ValueError(text)
    return number


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernvet", "kernvet's suites").addoption
    add("--kernvet", action="store_true", help="judge the comparisons that ordinary tests make, with or without a GPU")
    add("--kernvet-precision", choices=PRECISIONS, help="a cheaper arithmetic that --kernvet allows every kernel")
    add("--kernvet-seed", type=int, metavar="N", default=0, help="decides every draw and input")
    add("--kernvet-cases", type=count, metavar="N", help="draws for each suite, before top-ups")
    add("--kernvet-strength", type=count, metavar="T", help="top up to every valid combination of this many knobs")
    add("--kernvet-shrink", type=count, metavar="RUNS", help="further runs for each suite that fails, to find causes")
    add("--kernvet-device", metavar="NAME", default="auto", help="cpu, or cuda, npu, mlu or gcu with an optional :N")
    add("--kernvet-timeout", type=seconds, metavar="SECONDS", help="for one call of a kernel")
    add("--kernvet-allow-inconclusive", action="store_true", help="skip the cases that cannot be judged")
    add("--kernvet-record", metavar="FILE", help="write the plan, and each result as it ends, to this new file")
    add("--kernvet-overwrite", action="store_true", help="let --kernvet-record replace an earlier record")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _adopt(early_config, early_config.known_args_namespace)


def _adopt(config: pytest.Config, options: Any) -> None:
    if options.kernvet and not config.pluginmanager.has_plugin("kernvet-watcher"):
        from kernvet.pytest_plugin.adoption import start

        start(config, options.kernvet_device)


def pytest_configure(config: pytest.Config) -> None:
    _adopt(config, config.option)  # if a conftest.py is what loaded this plugin
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Listener(config))
    if config.getoption("kernvet_record") is not None and not config.getoption("collectonly", False):
        from kernvet.pytest_plugin.record import register

        register(config)


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    try:
        text = module_path.read_bytes()
    except OSError:
        return None
    return Module.from_parent(parent, path=module_path) if b"kernvet" in text and b"Suite(" in text else None


if not hasattr(pytest, "version_tuple"):  # before 7.0, pytest would refuse to start over that hook's `module_path`
    del pytest_pycollect_makemodule


class Module(pytest.Module):
    """A file of suites may need an accelerator even to be imported. The CPU then stands in for one."""

    def _getobj(self) -> Any:
        try:
            return super()._getobj()
        except Exception as error:
            from kernvet.problems.suites import standing_in

            if (module := standing_in(str(self.path), error)) is None:
                raise
            return module


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> list[pytest.Collector] | None:
    if obj is sys.modules["kernvet"]:
        sys.modules["kernvet"]._repair_triton()
    importing = sys.modules.get(IMPORTING)
    if importing is None or not isinstance(collector, pytest.Module) or not (suites := list(importing.held_by(obj))):
        return None
    from kernvet.pytest_plugin.items import collected

    return collected(collector, name, suites)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Iterable[None]:
    outcome: Any = yield
    if call.when == "call" and (told := vars(item).get(REPORTED)) and outcome.excinfo is None:
        setattr(outcome.get_result(), REPORTED, told)  # xdist carries a report's attributes to its controller


class _Listener:
    """Of the process that gets the reports: under xdist, the controller."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.told = config, dict[str, str]()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if told := getattr(report, REPORTED, None):
            self.told[report.nodeid] = told

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """A selection of cases that were all skipped has shown nothing."""
        if self.told and not exitstatus:
            from kernvet.pytest_plugin.items import all_skipped, read

            if all_skipped(read(self.told.values())):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int) -> None:
        if self.told:
            from kernvet.pytest_plugin.items import read, summarise

            summarise(terminalreporter, self.config, read(self.told.values()), exitstatus)
