"""What was submitted, as a task."""

import os
from collections.abc import Mapping
from dataclasses import replace

from kernvet.judge.batch.executor import Task
from kernvet.problems import neighbours
from kernvet.problems.definitions import found
from kernvet.problems.definitions.documents import is_json
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.results import BadInput

Source = str | os.PathLike[str]
PROBLEM, CANDIDATE, SOLUTION = "problem.py", "candidate.py", "solution.json"  # what a result calls a text


def task_of(
    problem: Source, candidate: Source, like: Problem, uuid: str | None, env: Mapping[str, str | None], folder: str
) -> Task:
    """The jobs work in `folder`."""
    defined = not _is_text(problem) and is_json(os.fspath(problem))
    given = {PROBLEM: problem, SOLUTION if defined and str(candidate).lstrip()[:1] == "{" else CANDIDATE: candidate}
    texts = {name: str(text).encode(errors="surrogatepass") for name, text in given.items() if _is_text(text)}
    paths = [name if name in texts else _path(source, texts, folder) for name, source in given.items()]
    chosen = replace(like, path=paths[0])
    if uuid is not None and not defined:
        raise BadInput(f"workload= is for a definition, and {chosen.path} is not one.")
    builds = (
        neighbours.BUILDS.search(str(candidate)) if _is_text(candidate) else neighbours.builds([os.fspath(candidate)])
    )
    return Task(Pair(_at_workload(chosen, uuid) if defined else chosen, paths[1], dict(env)), texts, bool(builds))


def _is_text(source: Source) -> bool:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"Give a path or source text, not {type(source).__name__}.")
    return isinstance(source, str) and ("\n" in source or not source.endswith((".py", ".json")))


def _path(source: Source, taken: Mapping[str, bytes], folder: str) -> str:
    require_file(path := os.fspath(source))
    return path if os.getcwd() == folder and path not in taken else os.path.abspath(path)


def _at_workload(problem: Problem, uuid: str | None) -> Problem:
    first, *others = found.problems_of(problem, uuids=[] if uuid is None else [uuid])
    if others:
        raise BadInput(f"{problem.path} has {len(others) + 1} workloads, and a result is of one. Give its workload=.")
    return first
