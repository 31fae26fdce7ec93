"""Finds the pairs in a folder: beside a `problem.py`, and in a KernelBench run, a dataset or a gpu-mode task."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, pairwise
from typing import Any

from kernvet.core.result import BadInput, Remedy
from kernvet.problems import neighbours
from kernvet.problems.definitions import search as definitions
from kernvet.problems.definitions.search import walk
from kernvet.problems.gpu_mode import manifest
from kernvet.problems.text import skim

PROBLEM = "problem.py"
KERNEL = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
NUMBERED = re.compile(r"(\d+)_.*\.py")


@dataclass(frozen=True, slots=True)
class Found:
    problem: str
    candidate: str
    labels: dict[str, int] = field(default_factory=dict)  # of a KernelBench sample, for its entry in the plan
    workload: Mapping[str, Any] | None = None


def pairs_in(root: str, problems: str | None = None) -> list[Found]:
    """A problem's candidates are neighbours in the list."""
    for folder in filter(None, (root, problems)):
        if not os.path.exists(folder):
            raise BadInput(f"{folder}: no such folder.")
        if not os.path.isdir(folder):
            raise BadInput(f"{folder} is a file. Name a folder.", remedy=Remedy.CHECK)
    found, kernels = list[Found](), list[tuple[list[int], str]]()
    for folder, names in walk(root):
        if PROBLEM in names:
            found += [Found(os.path.join(folder, PROBLEM), path) for path in _candidates(folder, names)]
        else:
            matches = filter(None, map(KERNEL.fullmatch, names))
            kernels += [([*map(int, match.groups())], os.path.join(folder, match[0])) for match in matches]
    if problems is not None and not kernels:
        raise BadInput(f"--problems is for a KernelBench run, and {root} has no level_L_problem_P_sample_S_kernel.py.")
    at_workloads = (*definitions.pairs_in(root), *manifest.pairs_in(root))
    found += [Found(pair.problem.path, pair.candidate, workload=pair.problem.workload) for pair in at_workloads]
    return found + (_samples(sorted(kernels), root, problems) if kernels else [])


def passed_over(root: str, found: Sequence[Found]) -> list[str]:
    """The Python files that may be meant as candidates, since they speak of a ModelNew, and are not judged."""
    taken = {path for pair in found for path in (pair.problem, pair.candidate)}
    paths = (os.path.join(folder, name) for folder, names in walk(root) for name in names)
    return [path for path in paths if path.lower().endswith(".py") and path not in taken and "ModelNew" in skim(path)]


def _candidates(folder: str, names: list[str]) -> list[str]:
    """A file without a ModelNew is an `error`, unless it is there for another to import."""
    scripts = (name for name in names if name.endswith(".py") and not name.startswith((".", "_")))
    paths = [os.path.join(folder, name) for name in scripts if name != "conftest.py"]
    lacking = {path for path in paths if "ModelNew" not in skim(path)} - {os.path.join(folder, PROBLEM)}
    imported = {file for path in paths for file in neighbours.files_of(path)[1:]} if lacking else set()
    helpers = {path for path in lacking if os.path.abspath(path) in imported}
    return [path for path in paths if path not in helpers and os.path.basename(path) != PROBLEM]


def _samples(kernels: list[tuple[list[int], str]], root: str, problems: str | None) -> list[Found]:
    if problems is None:
        raise BadInput(f"{root} holds a KernelBench run. Add --problems DIR, the folder with level1, level2 and so on.")
    for (numbers, one), (next_numbers, other) in pairwise(kernels):
        if numbers == next_numbers:  # a score would take them for one
            raise BadInput(f"{one} and {other} are the same sample of two runs. Name the folder of one run.")
    levels, found = cache(lambda level: _level(problems, level)), []
    for (level, number), samples in groupby(kernels, lambda kernel: kernel[0][:2]):
        folder, files = levels(level)
        problem = os.path.join(folder, files.get(number, f"{number}_*.py"))
        labels = {"level": level, "level_size": len(files), "problem_id": number}
        found += [Found(problem, path, labels | {"sample": numbers[2]}) for numbers, path in samples]
    if not any(os.path.isfile(pair.problem) for pair in found):
        raise BadInput(f"--problems {problems} has none of the run's problems, such as {found[0].problem}.")
    return found


def _level(problems: str, level: int) -> tuple[str, dict[int, str]]:
    """`problems` may be KernelBench's checkout, its folder of levels, or one level's folder."""
    name = f"level{level}"
    folders = [os.path.join(problems, name), os.path.join(problems, "KernelBench", name)]
    folders += [problems] if os.path.basename(os.path.abspath(problems)) == name else []
    folder = next(filter(os.path.isdir, folders), folders[0])
    names = sorted(os.listdir(folder), reverse=True) if os.path.isdir(folder) else []
    return folder, {int(match[1]): match[0] for match in map(NUMBERED.fullmatch, names) if match}


def shard_of(candidate: str, root: str, shards: int) -> int:
    """From 1. It depends on the candidate's place below the root alone, so no other file moves it."""
    name = os.fsencode(os.path.relpath(candidate, root))
    return int.from_bytes(hashlib.sha256(name).digest()[:8]) % shards + 1
