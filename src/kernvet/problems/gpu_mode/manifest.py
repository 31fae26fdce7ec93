"""A `task.yml`: the files that a task is made from, and its tests and benchmarks, each as a workload."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.definitions.search import completed, walk
from kernvet.problems.pair import Pair, Problem

NAME, REFERENCE, ENTRY = "task.yml", "reference.py", "custom_kernel"
SUBMITTED = "@SUBMISSION@"  # the source of the file that a candidate takes the place of
A_SUBMISSION = re.compile(rf"\bdef[ \t]+{ENTRY}\b|\b{ENTRY}[ \t]*=|\bas[ \t]+{ENTRY}\b")


@dataclass(frozen=True)
class Manifest:
    files: dict[str, str]  # each one's path, by the name under which the task's code finds it
    templates: list[str]
    tests: dict[str, dict[str, Any]]  # the arguments of `generate_input`, by uuid
    benchmarks: dict[str, dict[str, Any]]
    multi_gpu: bool


def is_manifest(path: str) -> bool:
    return path.lower().endswith((".yml", ".yaml"))


def meant_by(path: str) -> str:
    """A task's folder, and its reference, stand for its manifest."""
    is_reference = os.path.basename(path) == REFERENCE and "get_inputs" not in text.skim(path)
    manifest = os.path.join(os.path.dirname(path) if is_reference else path, NAME)
    return manifest if os.path.isfile(manifest) else path


def read(path: str) -> Manifest:
    document, folder = _document(path), os.path.dirname(os.path.abspath(path))
    try:
        # The harness imports the submission, and kernvet takes its place.
        harness = (document.get("config") or {}).get("main")
        named = [each for each in document["files"] if each["source"] != SUBMITTED and each["name"] != harness]
        files = {str(each["name"]): os.path.normpath(os.path.join(folder, each["source"])) for each in named}
        templates = [os.path.join(folder, name) for name in (document.get("templates") or {}).values()]
    except (KeyError, TypeError, AttributeError):
        raise BadInput(f"{path} is not a gpu-mode task: it needs `files`, each with a `name` and a `source`.") from None
    if REFERENCE not in files:
        raise BadInput(f"{path} has no {REFERENCE} among its `files`.")
    if not (tests := _entries(document, "test", path)):
        raise BadInput(f"{path} has no `tests`, so there are no inputs to judge with.")
    benchmarks = _entries(document, "benchmark", path)
    return Manifest(files, [*map(os.path.normpath, templates)], tests, benchmarks, bool(document.get("multi_gpu")))


def _document(path: str) -> Any:
    """With no values but JSON's, as which a workload travels."""
    import yaml

    try:
        return json.loads(json.dumps(yaml.safe_load(text.read(path)), default=str))
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} cannot be read as YAML: {' '.join(str(error).split())}") from None


def _entries(document: dict[str, Any], kind: str, path: str) -> dict[str, dict[str, Any]]:
    entries = document.get(f"{kind}s") or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadInput(f"{path}: each entry of `{kind}s` must map the arguments of generate_input to their values.")
    return {f"{kind}-{number}": entry for number, entry in enumerate(entries, 1)}


def problems_of(problem: Problem, uuids: Sequence[str] = ()) -> list[Problem]:
    """The problem at each test; or at the tests and benchmarks with these `uuids`."""
    manifest = read(problem.path)
    found = manifest.tests | manifest.benchmarks
    chosen = dict.fromkeys(completed(uuid, list(found), problem.path) for uuid in uuids) or manifest.tests
    return [replace(problem, workload={"uuid": uuid, "file": "", "axes": found[uuid], "inputs": {}}) for uuid in chosen]


def listed_files(path: str) -> list[str]:
    with suppress(BadInput):  # which is reported when the problem is loaded
        return list(read(path).files.values())
    return []


def pairs_in(root: str) -> list[Pair]:
    """Each submission in or below a task's folder, at each test. A broken task gets one pair for each."""
    submissions: dict[str, list[str]] = {}
    for folder, names in walk(root):
        if NAME in names:
            submissions[os.path.join(folder, "")] = []
        if holders := [task for task in submissions if os.path.join(folder, "").startswith(task)]:
            paths = (os.path.join(folder, name) for name in names if name.endswith(".py") and name[0] not in "._")
            submissions[holders[-1]] += [path for path in paths if A_SUBMISSION.search(text.skim(path))]
    return [pair for folder, paths in submissions.items() for pair in _pairs(Problem(folder + NAME), paths)]


def _pairs(problem: Problem, paths: list[str]) -> list[Pair]:
    try:
        manifest, problems = read(problem.path), problems_of(problem)
    except BadInput:
        return [Pair(problem, path) for path in paths]
    own = {*manifest.files.values(), *manifest.templates}
    return [Pair(each, path) for each in problems for path in paths if os.path.abspath(path) not in own]
