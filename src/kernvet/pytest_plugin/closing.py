"""The end of a pytest run: for each suite, the causes of its failures and its coverage."""

import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytest

from kernvet.judge.suites.examiner import Examiner
from kernvet.judge.suites.planning import Located
from kernvet.judge.suites.running import enter_causes
from kernvet.judge.suites.summary import Seen
from kernvet.plain import restored
from kernvet.problems.suitefiles import load_suites
from kernvet.pytest_plugin.runs import Run
from kernvet.reports import suites, terminal
from kernvet.results import BadInput


def summarise(reporter: Any, config: pytest.Config, told: Sequence[dict[str, Any]], status: int) -> None:
    run, by_suite = Run.of(config), defaultdict[tuple[str, str], list[dict[str, Any]]](list)
    for case in told:
        by_suite[case["path"], case["suite"]].append(case)
    hurried = status == pytest.ExitCode.INTERRUPTED or config.getoption("maxfail", None) == 1
    extent = replace(run.extent, shrink=0) if hurried else run.extent
    for (path, name), cases in sorted(by_suite.items()):
        reporter.section(f"kernvet: {name}")
        try:
            with run.at_home():
                examiner = run.examiners.get((path, name)) or _examiner(run, path, name, cases[0]["imports"])
                seen = sorted((restored(Seen, case["seen"]) for case in cases), key=lambda case: case.id)
                summary = extent.summary(examiner, seen)
            enter_causes(run.log, summary)
            text = suites.report(summary)
        except BadInput as error:
            text = terminal.plain(f"There is no summary: {error}")
        reporter.write_line(text.plain)


def _examiner(run: Run, path: str, name: str, imports: Sequence[str]) -> Examiner:
    """xdist's controller has collected nothing."""
    sys.path[:0] = [folder for folder in map(os.path.abspath, imports) if folder not in sys.path]
    for suite in load_suites(path):
        if suite.name == name:
            return run.examiner(Located(suite, path, tuple(imports)))
    raise BadInput(f"{path} no longer has a suite named {name}.")
