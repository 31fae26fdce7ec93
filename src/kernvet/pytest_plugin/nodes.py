"""A suite as a collector, and each of its cases as an item."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from kernvet.core.result import BadInput, Result, Verdict
from kernvet.problems.suites import Suite
from kernvet.problems.suites import module as importing
from kernvet.pytest_plugin import REPORTED
from kernvet.pytest_plugin.runs import Run
from kernvet.reports import terminal
from kernvet.reports.suites import NOTHING_JUDGED
from kernvet.space.config import text_of
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import Planned
from kernvet.suites.summary import Seen

LONGEST_ID = 200  # characters of config: tools make file names of ids, and the label ahead of it keeps each unique
NOT_FOR_K = re.compile(r"[^\w.+-]+")  # what a -k expression cannot hold


def collected(module: pytest.Module, name: str, suites: Sequence[Suite]) -> list[pytest.Collector]:
    """A suite that has several names in its file is collected under the first."""
    names = vars(module.obj)

    def first_name(suite: Suite) -> str:
        return next(key for key, value in list(names.items()) if suite in importing.held_by(value))

    try:
        importing.suites_in(names, module.path.name)
    except BadInput as error:
        raise module.CollectError(str(error)) from None
    own = [suite for suite in dict.fromkeys(suites) if first_name(suite) == name]
    return [KernelSuite.from_parent(module, name=suite.name, suite=suite) for suite in own]


class KernelSuite(pytest.Collector):
    def __init__(self, *, suite: Suite, **rest: Any) -> None:
        super().__init__(**rest)
        self.suite = suite

    def collect(self) -> Iterator[pytest.Item]:
        run = Run.of(self.config)
        try:
            examiner = run.examiner(run.locate(self.suite, self.path))
        except BadInput as error:
            raise self.CollectError(str(error)) from None
        for case in examiner.plan:
            yield KernelCase.from_parent(self, name=_name(case), examiner=examiner, case=case)


def _name(case: Planned) -> str:
    knobs = "-".join(f"{knob}:{NOT_FOR_K.sub('_', text_of(value)).strip('_')}" for knob, value in case.config.items())
    return f"{case.seed}.{case.label}-{knobs[:LONGEST_ID]}"


class KernelCase(pytest.Item):
    def __init__(self, *, examiner: Examiner, case: Planned, **rest: Any) -> None:
        super().__init__(**rest)
        self.examiner, self.case = examiner, case
        self.result: Result | None = None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.examiner.located.id(self.case)

    def runtest(self) -> None:
        located = self.examiner.located
        try:
            with Run.of(self.config).at_home():
                result = self.result = self.examiner.judge(self.case)
                swallowed = result.verdict is Verdict.SKIPPED and self._all_are_skipped()
        except BadInput as error:
            raise pytest.fail.Exception(terminal.plain(str(error)).plain, pytrace=False) from None
        seen = Seen.of(result)
        where = {"path": located.path, "suite": located.suite.name, "imports": list(located.imports)}
        setattr(self, REPORTED, where | {"seen": seen.to_json(), "lenient": self._lenient})
        if swallowed:
            self._inconclusive(f"{NOTHING_JUDGED}: {result.reason}", "")
        if seen.now_passes:
            self.add_marker(pytest.mark.xfail(reason=f"a known failure now passes: {seen.now_passes[0]}"))
        self._conclude(result)

    def _all_are_skipped(self) -> bool:
        """Each item finds out for itself, since others may be deselected or in another process. Results are kept."""
        with suppress(BadInput):
            return all(self.examiner.judge(case).verdict is Verdict.SKIPPED for case in self.examiner.plan)
        return False

    def _conclude(self, result: Result) -> None:
        reason, report = terminal.plain(result.reason or "").plain, f"\n\n{terminal.report(result).plain}"
        if result.verdict.failed:
            pytest.fail(terminal.plain(f"{result.verdict}: {result.findings[0].message}").plain + report, pytrace=False)
        elif result.verdict is Verdict.INCONCLUSIVE:
            self._inconclusive(reason, report)
        elif result.verdict is Verdict.SKIPPED:
            self._skip(reason)
        elif result.verdict is Verdict.KNOWN:
            pytest.xfail(reason)
            pytest.fail(f"known: {reason}{report}", pytrace=False)  # --runxfail

    @property
    def _lenient(self) -> bool:
        return Run.of(self.config).option("allow_inconclusive") or "inconclusive" in self.examiner.located.suite.allow

    def _inconclusive(self, reason: str, report: str) -> None:
        if self._lenient:
            self._skip(f"inconclusive: {reason}")
        pytest.fail(f"inconclusive: {reason}{report}", pytrace=False)

    def _skip(self, reason: str) -> None:
        raise pytest.skip.Exception(reason, _use_item_location=True)  # the suite's file, and not this one
