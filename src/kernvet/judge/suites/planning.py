"""Which cases of a suite run, and with which settings."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

from kernvet.judge.settings import Settings
from kernvet.probes import OF_FILES, PROBES
from kernvet.problems.pair import Pair, Problem, case_id
from kernvet.problems.suitefiles import Suite, load_suites
from kernvet.problems.suitefiles.declaration import ANY_PRECISION
from kernvet.results import PRECISIONS, BadInput
from kernvet.runtime import blame
from kernvet.space.config import Config
from kernvet.space.covering.planning import plan
from kernvet.space.spelling import digest, spell

# Those that ask about the config's own inputs and compile nothing. The space varies the rest.
DEFAULT_PROBES = ("given", "memory", "repeat", "races")
CHOICES = tuple(probe.name for probe in PROBES if probe.name not in ("sizes", *OF_FILES))
STRENGTH = 2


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
        for option, choices in (("probes", CHOICES), ("allow", (*CHOICES[1:], "inconclusive"))):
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

    def settings(self, config: Config, run: Settings) -> Settings:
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
