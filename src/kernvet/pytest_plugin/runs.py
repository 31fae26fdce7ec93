"""What the suites of one pytest process share: its options, and one warm session."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from kernvet.core.codec import restored
from kernvet.core.options import TIMEOUT, Options
from kernvet.core.result import BadInput
from kernvet.judge.session import Session
from kernvet.problems.suites import Suite, load_suites, module
from kernvet.records.writer import Logbook
from kernvet.reports import suites, terminal
from kernvet.suites.causes import RUNS
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import STRENGTH, Located
from kernvet.suites.run import Extent, enter_causes
from kernvet.suites.summary import Seen

KEY = pytest.StashKey["Run"]()


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.folder = config, config.invocation_params.dir
        self.extent = Extent(
            self.option("seed"), self.option("cases"), self.option("strength", STRENGTH), self.option("shrink", RUNS)
        )
        self.examiners: dict[tuple[str, str], Examiner] = {}  # by path and name
        self.log = Logbook(self.option("record"), overwrite=self.option("overwrite"))

    @classmethod
    def of(cls, config: pytest.Config) -> "Run":
        if KEY not in config.stash:
            config.stash[KEY] = cls(config)
        return config.stash[KEY]

    def option(self, name: str, default: Any = None) -> Any:
        chosen = self.config.getoption(f"kernvet_{name}")
        return default if chosen is None else chosen

    @property
    def settings(self) -> Options:
        return Options(device=self.option("device"), timeout=self.option("timeout", TIMEOUT))

    @cached_property
    def session(self) -> Session:
        """Its server starts with the first case."""
        session = Session(self.settings)
        self.config.add_cleanup(session.__exit__)
        return session

    def at_home(self) -> contextlib.AbstractContextManager[None]:
        """Paths are relative, so that a replay holds in another checkout, and a test may have changed folders."""
        return contextlib.chdir(self.folder)

    def locate(self, suite: Suite, path: Path) -> Located:
        """With the folders of the project that pytest has made importable."""
        root, environment = self.config.rootpath, Path(sys.prefix)
        folders = [self.folder / entry for entry in sys.path if entry != module.place(str(path))[0]]
        own = [f for f in folders if f.is_relative_to(root) and not (f.is_relative_to(environment) and _is_library(f))]
        return Located(suite, self._spelled(path), tuple(dict.fromkeys(self._spelled(f) for f in own if f.is_dir())))

    def examiner(self, located: Located) -> Examiner:
        if (key := (located.path, located.suite.name)) not in self.examiners:
            self.examiners[key] = Examiner(self.session, located, self.extent.plan(located))
        return self.examiners[key]

    def _spelled(self, path: Path) -> str:
        return os.path.relpath(path, self.folder) if path.is_relative_to(self.folder) else str(path)


def _is_library(folder: Path) -> bool:
    return folder.relative_to(sys.prefix).parts[:1] in (("lib",), ("lib64",), ("bin",))


# The end of a pytest run: for each suite, the causes of its failures and its coverage.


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
