"""A problem, its candidate and their cases, as plain data that every role can hold."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any

from kernvet.core.options import Spell, as_flag, in_a_call
from kernvet.core.result import BadInput, Remedy
from kernvet.space.config import digest

UNSET = "unset"
_PART = re.compile(r"(?:\\.|[^,\\]|\\\Z)*", re.DOTALL)


@dataclass(frozen=True)
class Problem:
    """A problem at one config. It is all that the oracle knows, so candidates share what the oracle makes."""

    path: str  # empty for a call
    seed: int = 0
    mode: str = "eval"
    overrides: Mapping[str, str] = field(default_factory=dict)  # constants, spelled as on the command line
    suite: str | None = None  # if the file declares suites, which one
    config: Mapping[str, Any] = field(default_factory=dict)  # of that suite, spelled as JSON
    imports: Sequence[str] = ()  # further folders that its file imports from
    math_sdpa: bool = False  # attention runs on torch's math backend, on both sides
    as_bench: bool = False  # auto_bench's rules: one seed before every call, and integers equal in value
    workload: Mapping[str, Any] | None = None  # of a definition or a gpu-mode task, as JSON
    call: bool = False  # it is no file but one call, which the process that made it opens for both sides

    @property
    def subject(self) -> str:
        """What an error calls it."""
        return "The reference" if self.call else self.path

    @property
    def spell(self) -> Spell:
        """How a message about it names an option."""
        return in_a_call if self.call else as_flag

    @property
    def fixed_seed(self) -> int | None:
        """What is set before every call, timed or not, if one seed serves them all."""
        return self.seed if self.as_bench else None

    def at(self, sizes: Mapping[str, int | str]) -> "Problem":
        return replace(self, overrides={**self.overrides, **{name: str(size) for name, size in sizes.items()}})


@dataclass(frozen=True)
class Pair:
    """What gets one verdict: a problem and a candidate. A suite has one for each config."""

    problem: Problem
    candidate: str
    environment: Mapping[str, str | None] = field(default_factory=dict)  # of the candidate's process; None is unset
    swept: Sequence[str] = ()  # the overrides that tell it from the other pairs of its run

    @property
    def id(self) -> str:
        if self.problem.call:
            return "call"
        if self.problem.suite is not None:
            return case_id(self.problem.suite, self.problem.seed, digest(self.problem.config))
        settings = sorted(self.environment.items()) + [(name, self.problem.overrides[name]) for name in self.swept]
        settings += [("workload", self.problem.workload["uuid"])] if self.problem.workload else []
        return "::".join([_portable(self.problem.path), _portable(self.candidate), *starmap(spell_setting, settings)])

    def planned(self) -> dict[str, Any]:
        """Its entry in a record's plan. A problem file's config is known only once it has been loaded."""
        return {"id": self.id, "problem": self.problem.path, "candidate": self.candidate, "config": {}}


def case_id(suite: str, seed: int, label: str) -> str:
    """`label` is a draw's index, or a hash of the config."""
    return f"{suite}::{seed}::{label}"


def _portable(path: str) -> str:
    """One spelling for a file, which holds in another checkout if the file is below the working folder."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(os.pardir + os.sep) else relative


def require_file(path: str) -> None:
    if os.path.isdir(path):
        raise BadInput(f"{path} is a folder. Name a Python file.", remedy=Remedy.BATCH)
    if not os.path.isfile(path):
        raise BadInput(f"{path}: no such file.")


# The settings that `--env` and `--sweep` list, as they are read from a command line and spelled on one.


def read_values(text: str) -> list[str | None]:
    r"""Commas part the values. A backslash keeps the next character, so `\,` is a comma and `\unset` the word."""
    parts, at = [], 0
    while at <= len(text):
        part = _PART.match(text, at)
        assert part is not None
        parts.append(part[0])
        at = part.end() + 1
    return [None if part == UNSET else re.sub(r"\\(.)", r"\1", part, flags=re.DOTALL) for part in parts]


def spell_setting(name: str, value: str | None) -> str:
    return f"{name}=" + (UNSET if value is None else re.sub(rf"[,\\]|^{UNSET}\Z", r"\\\g<0>", value))
