"""Suites under pytest: what those of one process share, a collector for each, an item for each case, and a summary."""

import contextlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from kernvet.backends.census import each_gpu
from kernvet.core.codec import restored
from kernvet.core.options import TIMEOUT, Options
from kernvet.core.result import BadInput, Result, Verdict
from kernvet.judge.session import Session
from kernvet.problems.suites import Suite, held_by, load_suites, place, suites_in
from kernvet.records.writer import Logbook
from kernvet.reports import terminal
from kernvet.reports.suites import NOTHING_JUDGED
from kernvet.reports.suites import report as suite_report
from kernvet.reports.text import plain
from kernvet.space.config import text_of
from kernvet.suites.causes import RUNS
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import STRENGTH, Located, Planned
from kernvet.suites.run import Extent, enter_causes
from kernvet.suites.summary import Seen

KEY = pytest.StashKey["Run"]()
LONGEST_ID = 200  # characters of config: tools make file names of ids, and the label ahead of it keeps each unique
NOT_FOR_K = re.compile(r"[^\w.+-]+")  # what a -k expression cannot hold


@dataclass(frozen=True)
class Reported:
    """What a case's report carries to the summary. It goes as JSON text, since under xdist it crosses processes."""

    path: str
    suite: str
    imports: tuple[str, ...]
    seen: Seen
    lenient: bool  # whether a case that cannot be judged is skipped


def read(texts: Iterable[str]) -> list[Reported]:
    return [restored(Reported, json.loads(text)) for text in texts]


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
        session = _session(self.settings, getattr(self.config, "workerinput", {}))
        self.config.add_cleanup(session.__exit__)
        return session

    def at_home(self) -> contextlib.AbstractContextManager[None]:
        """Paths are relative, so that a replay holds in another checkout, and a test may have changed folders."""
        return contextlib.chdir(self.folder)

    def locate(self, suite: Suite, path: Path) -> Located:
        """With the folders of the project that pytest has made importable."""
        root, environment = self.config.rootpath, Path(sys.prefix)
        folders = [self.folder / entry for entry in sys.path if entry != place(str(path))[0]]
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


def collected(module: pytest.Module, name: str, suites: Sequence[Suite]) -> list[pytest.Collector]:
    """A suite that has several names in its file is collected under the first."""
    names = vars(module.obj)

    def first_name(suite: Suite) -> str:
        return next(key for key, value in list(names.items()) if suite in held_by(value))

    try:
        suites_in(names, module.path.name)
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
        self.kernvet_case: str | None = None  # a Reported

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.examiner.located.id(self.case)

    def runtest(self) -> None:
        located = self.examiner.located
        try:
            with Run.of(self.config).at_home():
                result = self.result = self.examiner.judge(self.case)
                swallowed = result.verdict is Verdict.SKIPPED and self._all_are_skipped()
        except BadInput as error:
            raise pytest.fail.Exception(plain(str(error)).plain, pytrace=False) from None
        seen = Seen.of(result)
        told = Reported(located.path, located.suite.name, tuple(located.imports), seen, self._lenient)
        self.kernvet_case = json.dumps(asdict(told))
        if swallowed:
            self._inconclusive(f"{NOTHING_JUDGED}: {result.reason}", "")
        if seen.now_passes:
            self.add_marker(pytest.mark.xfail(reason=f"a known failure now passes: {seen.now_passes[0]}"))
        self._conclude(result)

    def _all_are_skipped(self) -> bool:
        """Each item finds out for itself, since others may be deselected or in another process. Results are kept."""
        with contextlib.suppress(BadInput):
            return all(self.examiner.judge(case).verdict is Verdict.SKIPPED for case in self.examiner.plan)
        return False

    def _conclude(self, result: Result) -> None:
        reason, report = plain(result.reason or "").plain, f"\n\n{terminal.report(result).plain}"
        if result.verdict.failed:
            pytest.fail(plain(f"{result.verdict}: {result.findings[0].message}").plain + report, pytrace=False)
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


def all_skipped(told: Sequence[Reported]) -> bool:
    return all(case.seen.verdict is Verdict.SKIPPED and not case.lenient for case in told)


def summarise(reporter: Any, config: pytest.Config, told: Sequence[Reported], status: int) -> None:
    """For each suite, the causes of its failures and its coverage."""
    run, by_suite = Run.of(config), defaultdict[tuple[str, str], list[Reported]](list)
    for case in told:
        by_suite[case.path, case.suite].append(case)
    hurried = status == pytest.ExitCode.INTERRUPTED or config.getoption("maxfail", None) == 1
    extent = replace(run.extent, shrink=0) if hurried else run.extent
    for (path, name), cases in sorted(by_suite.items()):
        reporter.section(f"kernvet: {name}")
        try:
            with run.at_home():
                examiner = run.examiners.get((path, name)) or _examiner(run, path, name, cases[0].imports)
                seen = sorted((case.seen for case in cases), key=lambda case: case.id)
                summary = extent.summary(examiner, seen)
            enter_causes(run.log, summary)
            text = suite_report(summary)
        except BadInput as error:
            text = plain(f"There is no summary: {error}")
        reporter.write_line(text.plain)


def _examiner(run: Run, path: str, name: str, imports: Sequence[str]) -> Examiner:
    """xdist's controller has collected nothing."""
    sys.path[:0] = [folder for folder in map(os.path.abspath, imports) if folder not in sys.path]
    for suite in load_suites(path):
        if suite.name == name:
            return run.examiner(Located(suite, path, tuple(imports)))
    raise BadInput(f"{path} no longer has a suite named {name}.")


def _session(settings: Options, xdist: Mapping[str, Any]) -> Session:
    """xdist's workers go round the GPUs."""
    session = Session(settings)
    if not xdist or settings.device not in ("auto", "cuda"):
        return session
    session.start()
    if session.device != "cuda":
        return session
    with session:
        gpus = each_gpu(session.count().count, os.environ)
    own = gpus[int(xdist["workerid"].removeprefix("gw")) % len(gpus)]
    return Session(settings, jobs=xdist["workercount"], environment=own)
