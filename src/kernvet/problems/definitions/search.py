"""Finds a definition's workloads, and the definitions and solutions in a folder."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernvet.core.result import BadInput
from kernvet.problems.definitions import definition, solution, workloads
from kernvet.problems.definitions.definition import Definition, read_document
from kernvet.problems.pair import Pair, Problem
from kernvet.problems.text import is_json

LISTED = 5  # uuids, in an error


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files' names. Links are followed; hidden folders and virtual environments are not."""
    seen = set()
    for folder, inner, names in os.walk(root, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in seen or (folder != root and "pyvenv.cfg" in names):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
        yield folder, sorted(names)


def _unreadable(error: OSError) -> None:
    raise BadInput(f"{error.filename} cannot be read: {error.strerror}.")


def problems_of(problem: Problem, path: str | None = None, uuids: Sequence[str] = ()) -> list[Problem]:
    """The problem at each workload in `path`, or in the file that goes with it; or at those with these `uuids`."""
    defined = definition.read(problem.path)
    path = path or _workloads_of(defined)
    found = {workload["uuid"]: workload for workload in workloads.read(path, defined)}
    chosen = dict.fromkeys(completed(uuid, list(found), path) for uuid in uuids) or found
    return [replace(problem, workload=found[uuid]) for uuid in chosen]


def completed(start: str, uuids: list[str], path: str) -> str:
    matches = [start] if start in uuids else [uuid for uuid in uuids if uuid.startswith(start)]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join((matches or uuids)[:LISTED]) + (", ..." if len(matches or uuids) > LISTED else "")
    raise BadInput(f"--workload {start}: {path} has {'several such' if matches else 'no such workload'}: {listed}.")


def _workloads_of(defined: Definition) -> str:
    if found := next(filter(os.path.isfile, _places(defined)), None):
        return found
    where = f"no workload.jsonl beside it, and no {defined.name}.jsonl in a dataset's workloads folder"
    raise BadInput(f"{defined.path} has no workloads: there is {where}. Name their file with --workloads.")


def _places(defined: Definition) -> Iterator[str]:
    path, whole = Path(defined.path), Path(os.path.abspath(defined.path))
    yield str(path.with_suffix(".jsonl"))
    yield from (str(path.with_name(name)) for name in ("workload.jsonl", "workloads.jsonl"))
    if top := next((folder for folder in whole.parents if folder.name == "definitions"), None):
        folder = top.with_name("workloads") if path.is_absolute() else Path(os.path.relpath(top.with_name("workloads")))
        yield str(folder / whole.relative_to(top).with_suffix(".jsonl"))
        name = glob.escape(os.path.basename(f"{defined.name}.jsonl"))
        yield from sorted(map(str, folder.rglob(name)))


def pairs_in(folder: str) -> list[Pair]:
    """Each solution below the folder, at each workload of its definition. A workload's solutions stand together.

    Nothing is dropped. A solution whose definition is missing or broken, or has no workloads that can be read, gets one
    pair, whose problem says so when it is loaded.
    """
    definitions, solutions = files_in(folder)
    by_name, by_folder = defaultdict(list), defaultdict(list)
    for path, name in definitions.items():
        by_name[name].append(path)
        by_folder[os.path.dirname(path)].append(path)
    solving = defaultdict(list)
    for path, name in solutions.items():
        beside = by_folder[os.path.dirname(path)]
        matches = beside if len(beside) == 1 else by_name[name]
        solving[max(matches, key=lambda match: len(os.path.commonpath([match, path])), default=path)].append(path)
    return [Pair(problem, each) for path in sorted(solving) for problem in _problems(path) for each in solving[path]]


def _problems(path: str) -> list[Problem]:
    try:
        return problems_of(Problem(path))
    except BadInput:
        return [Problem(path)]


def files_in(folder: str) -> tuple[dict[str, str], dict[str, str]]:
    """The definitions and the solutions below a folder, each with the name of the definition."""
    definitions, solutions = {}, {}
    for path in _json_files(folder):
        try:
            document = read_document(str(path))
        except BadInput:  # only its place can say what it was meant to be
            document, parts = {}, Path(os.path.relpath(path, folder)).parts
            if path.name == "definition.json" or "definitions" in parts:
                definitions[str(path)] = path.stem
            elif "solutions" in parts or (path.name.startswith("solution") and _has_definition(path.parent)):
                solutions[str(path)] = path.parent.name
        if definition.is_definition(document):
            definitions[str(path)] = str(document.get("name"))
        elif solution.is_solution(document):
            solutions[str(path)] = str(document.get("definition"))
    return definitions, solutions


def _has_definition(folder: Path) -> bool:
    return (folder / "definition.json").is_file()


def _json_files(folder: str) -> Iterator[Path]:
    for parent, names in walk(folder):
        paths = (Path(parent, name) for name in names if is_json(name))
        yield from filter(Path.is_file, paths)


def other_files(pair: Pair) -> list[str]:
    """What a pair is made from, besides its two files and its workload: stored inputs, and sources that lie apart."""
    sources = pair.problem.workload["inputs"].values() if pair.problem.workload else ()
    found = [source["path"] for source in sources if source["type"] == "safetensors"]
    with suppress(BadInput):  # which the worker will report
        found += solution.read(pair.candidate).apart if is_json(pair.candidate) else ()
    return list(dict.fromkeys(found))
