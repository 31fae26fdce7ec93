"""Which cases of a suite run, and with which options."""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

from kernvet.core.caches import cache_folder, keep
from kernvet.core.options import LIMITS, Options
from kernvet.core.result import PRECISIONS, BadInput, Verdict
from kernvet.probes import OF_FILES, PROBES
from kernvet.problems.pair import Pair, Problem, case_id
from kernvet.problems.suites import ANY_PRECISION, Suite, load_suites
from kernvet.process import blame
from kernvet.space.config import Config, digest, spell
from kernvet.space.draws import read
from kernvet.space.space import plan

# Those that ask about the config's own inputs and compile nothing. The space varies the rest.
DEFAULT_PROBES = ("given", "memory", "repeat", "races")
CHOICES = tuple(probe.name for probe in PROBES if probe.name not in ("sizes", *OF_FILES))
STRENGTH = 2
MOST = 32  # for one suite: more would crowd out the run's own draws, and show the same few causes


@dataclass(frozen=True)
class Planned:
    config: Config
    seed: int
    label: str  # a draw's index, or a hash of the config

    @classmethod
    def of(cls, config: Config, seed: int) -> "Planned":
        return cls(config, seed, digest(config))


@dataclass(frozen=True)
class Located:
    """A suite, and how another process finds it."""

    suite: Suite
    path: str
    imports: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for option, choices in (("probes", CHOICES), ("allow", (*CHOICES[1:], "inconclusive")), ("require", LIMITS)):
            if unknown := [name for name in getattr(self.suite, option) if name not in choices]:
                raise BadInput(f"{self}: {option}= does not take {unknown[0]!r}. Choose from {', '.join(choices)}.")

    def __str__(self) -> str:
        return f"{self.path}: {self.suite.name}"

    def id(self, case: Planned) -> str:
        return case_id(self.suite.name, case.seed, case.label)

    def plan(self, seed: int, cases: int | None, strength: int) -> list[Planned]:
        with self.users_code("the space"):
            entries = plan(self.suite.space, seed, self.suite.cases if cases is None else cases, strength)
        if not entries:
            raise BadInput(f"{self} has no case to run. Ask for draws, or for a strength above 0.")
        return [Planned(entry.config, seed, entry.label) for entry in entries]

    def pair(self, case: Planned) -> Pair:
        named: dict[str, Any] = {"suite": self.suite.name, "config": spell(case.config), "imports": self.imports}
        return Pair(Problem(self.path, case.seed, **named), self.path)

    def options(self, config: Config, run: Options) -> Options:
        """The run's choices come before the suite's."""
        suite, backward = self.suite, self.suite.backward
        probes = run.probes or suite.probes or DEFAULT_PROBES
        named = "gradients" in suite.probes
        wanted = self.ask("backward=", lambda: backward(config)) if callable(backward) else backward or named
        graph = suite.graph
        captured = self.ask("graph=", lambda: graph(config)) if callable(graph) else bool(graph)
        return replace(
            run,
            timing=False,
            probes=probes,
            skip=(*run.skip, *(name for name in ("sizes", "layout") if name not in probes)),  # within other probes too
            allow=(*run.allow, *(name for name in suite.allow if name in CHOICES)),
            require=() if "limits" in run.skip else (*run.require, *suite.require),
            backward=run.backward or (wanted and "gradients" not in run.skip),
            precision=run.precision or self._precision(config),
            graph=run.graph or (captured and "graph" not in run.skip),
        )

    def _precision(self, config: Config) -> str | None:
        with self.users_code("precision="):
            chosen = self.suite.precision(config) if callable(self.suite.precision) else self.suite.precision
            if chosen not in (None, *PRECISIONS):
                raise BadInput(f"precision= returned {chosen!r}. Return None, or {ANY_PRECISION}.")
        return chosen

    def ask(self, what: str, predicate: Callable[[], object]) -> bool:
        with self.users_code(what):
            return bool(predicate())

    @contextmanager
    def users_code(self, what: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):  # what it prints must not land among the JSON
                yield
        except BadInput as error:
            raise BadInput(f"{self}: {error}") from None
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # SystemExit and pytest's skips too
            raise BadInput(f"{self}: {what} raised {blame.summary(error, os.path.abspath(self.path))}") from None


def located_in(paths: Sequence[str], names: Sequence[str]) -> list[Located]:
    """The suites of these files; with `names`, only those."""
    found: dict[str, Located] = {}
    for path in {os.path.realpath(path): path for path in paths}.values():
        for suite in load_suites(path):
            if (first := found.setdefault(suite.name, Located(suite, path))).suite is not suite:
                raise BadInput(
                    f"{first.path} and {path} both have a suite named {suite.name}, so their ids would clash."
                )
    if unknown := [name for name in names if name not in found]:
        raise BadInput(f"There is no suite named {unknown[0]}. There are: {', '.join(found)}.")
    return [located for name, located in found.items() if not names or name in names]


# The cases of a suite that failed when they last ran, so that they run first next time.


class Memory:
    """A cache: whatever cannot be read or written is let go."""

    def __init__(self, located: Located) -> None:
        key = hashlib.sha256(os.fsencode(f"{os.path.realpath(located.path)}::{located.suite.name}")).hexdigest()
        self._file, self._located = cache_folder("failures") / f"{key[:32]}.json", located
        self._failed: list[Planned] = []
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            for entry in json.loads(self._file.read_text()):
                with contextlib.suppress(BadInput):
                    self._failed.append(self._recalled(entry["config"], int(entry["seed"]), str(entry["label"])))

    def _recalled(self, spelled: object, seed: int, label: str) -> Planned:
        """If the space no longer holds the config, as when it has a new knob, the same draw is its heir."""
        space = self._located.suite.space
        try:
            return Planned(read(space, spelled), seed, label)
        except BadInput:
            if not label.isdecimal():
                raise
            return Planned(space.draw(seed=seed, index=int(label)), seed, label)

    def first(self, plan: Sequence[Planned]) -> list[Planned]:
        """The plan with the failed cases ahead of it, also those of other seeds."""
        failed = {(case.config, case.seed): case for case in self._failed}
        ahead = [case for case in plan if (case.config, case.seed) in failed]
        for case in ahead:
            failed.pop((case.config, case.seed), None)
        return [*ahead, *map(self._named, failed.values()), *(case for case in plan if case not in ahead)]

    def _named(self, case: Planned) -> Planned:
        """It keeps its index only while that still draws its config."""
        space = self._located.suite.space
        drawn = case.label.isdecimal() and space.draw(seed=case.seed, index=int(case.label)) == case.config
        return case if drawn else Planned.of(case.config, case.seed)

    def note(self, case: Planned, verdict: Verdict) -> None:
        others = [old for old in self._failed if (old.config, old.seed) != (case.config, case.seed)]
        judged = verdict not in (Verdict.SKIPPED, Verdict.INCONCLUSIVE)
        if judged and verdict.failed != (len(others) < len(self._failed)):
            self._failed = [*others, case][-MOST:] if verdict.failed else others
            self._save()

    def _save(self) -> None:
        entries = [{"config": spell(case.config), "seed": case.seed, "label": case.label} for case in self._failed]
        keep(self._file, json.dumps(entries).encode())
