"""What the suites of one pytest process share: its options, and one warm session."""

import contextlib
import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from kernvet.judge.session import Session
from kernvet.judge.settings import TIMEOUT, Settings
from kernvet.judge.suites.examiner import Examiner
from kernvet.judge.suites.explaining import RUNS
from kernvet.judge.suites.planning import STRENGTH, Located
from kernvet.judge.suites.running import Extent
from kernvet.problems.suitefiles import Suite, importing
from kernvet.records.logbook import Logbook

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
    def settings(self) -> Settings:
        return Settings(device=self.option("device"), timeout=self.option("timeout", TIMEOUT))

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
        folders = [self.folder / entry for entry in sys.path if entry != importing.place(str(path))[0]]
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
