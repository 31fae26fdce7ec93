"""Which of the user's files a sandboxed candidate is shown.

A problem is trusted, and gets whatever it names. A candidate could name anything, so it gets only code, from the
folders that it could import from, and the settings beside it, and never another candidate.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from importlib.machinery import EXTENSION_SUFFIXES

from kernvet.core.result import BadInput, Verdict
from kernvet.core.stop import Cause, StopKind
from kernvet.probes.outcome import Outcome
from kernvet.problems import neighbours
from kernvet.problems.definitions.search import other_files, problems_of
from kernvet.problems.gpu_mode.manifest import A_SUBMISSION, is_manifest
from kernvet.problems.pair import Pair, Problem
from kernvet.problems.text import is_json, skim
from kernvet.process.child import Server
from kernvet.process.sandbox import installed
from kernvet.process.sandbox.client import SandboxServer, Tenancy
from kernvet.process.sandbox.installed import Layout, is_within
from kernvet.process.sandbox.view import View
from kernvet.worker.client import Allowance, Stopped, Worker
from kernvet.worker.requests import LoadBaseline

IMPORTED = re.compile(r"\b(?:import|from)[ \t]+(\w{1,200})")
A_CANDIDATE = re.compile(r"\b(?:(?:class|def)[ \t]+ModelNew\b|ModelNew[ \t]*=)")
A_SOLUTION = re.compile(r"^def[ \t]+run\(", re.MULTILINE)
WITHHELD = "from kernvet.core.aborts import NotEmulated\nraise NotEmulated({!r})\n"
# Which seed a candidate may have a use for. A wrong guess costs only time.
SEEDS = {
    "interpreter": re.compile("triton|helion"),
    "inductor": re.compile(r"torch\.compile|_inductor"),
    "cuda": re.compile(
        r"cuda_sources(?!=None)|with_cuda=True|__global__|is_cuda\(\)|#\s*include\W+(ATen/|c10/)?cu|\.cu\b"
    ),
}
ADVICE = "--sandbox-read PATH shows a file or folder"
SETTINGS = re.compile(r"\w[\w. =,-]*\.json")


def room_for(pair: Pair, server: SandboxServer, seed: Callable[[str], str | None], compiled: bool) -> Tenancy:
    """`seed` gives the folder of that name, if it could be made. A `compiled` reference is the baseline."""
    problem, shown = pair.problem.path, server.shared.layout
    if problem != pair.candidate and shown.holds(real := os.path.realpath(pair.candidate)):
        _require_meant(pair.candidate, real, server.readable)
    trusted = [problem, *_of_problem(problem, shown), *_workloads_file(pair.problem)]
    wanted = [] if problem == pair.candidate else _of_candidate(pair, shown)
    others = [path for path in wanted if _is_another(path, pair) and not _is_among(path, trusted)]
    stand_ins = {path: WITHHELD.format(_withheld(path)) for path in others}
    files = [*trusted, pair.candidate, *wanted]
    code = "".join(skim(file) for file in files if file.endswith((".py", ".json")))
    names = [name for name, sign in SEEDS.items() if sign.search(code) or (compiled and name == "inductor")]
    seeds = [*filter(None, map(seed, names))]
    return Tenancy(server, View(files, stand_ins, pair.candidate, seeds, builds=bool(neighbours.BUILDS.search(code))))


def _require_meant(candidate: str, real: str, readable: Sequence[str]) -> None:
    if not Layout.of(readable).holds(real):
        raise BadInput(
            f"{candidate} lies among installed files, so the sandbox cannot hide what is beside it. "
            "Move it, or accept that by naming its folder with --sandbox-read."
        )


def _of_problem(path: str, shown: Layout) -> list[str]:
    files = _reached(path, _folders([path], shown))
    named = [name for file in files if file.endswith(".py") for name in _named(file)]
    return files + [name for name in named if os.path.isfile(name) and not name.startswith(("/proc/", "/sys/"))]


def _workloads_file(problem: Problem) -> list[str]:
    """A worker looks for it only if it is not told a workload."""
    unnamed = problems_of(problem)[:1] if is_json(problem.path) and problem.workload is None else []
    return [each.workload["file"] for each in unnamed if each.workload]


def _of_candidate(pair: Pair, shown: Layout) -> list[str]:
    folders = _folders([pair.candidate, pair.problem.path], shown)
    real_folders, suffixes = [os.path.realpath(folder) for folder in folders], (*neighbours.CODE, "so")
    if is_json(pair.candidate):
        named = other_files(Pair(Problem(pair.problem.path), pair.candidate))
    else:
        named = _reached(pair.candidate, folders)[1:]
    reached = {path: os.path.realpath(path) for path in named}
    code = [
        path
        for path, real in reached.items()
        if real.rpartition(".")[2] in suffixes and any(is_within(real, folder) for folder in real_folders)
    ]
    return code if is_json(pair.problem.path) else code + _settings(pair.candidate)  # or they might be solutions


def _settings(candidate: str) -> list[str]:
    """The JSON files beside it that it names, such as tuned tiles. Those of a home folder are not its own."""
    folder, text = os.path.dirname(os.path.abspath(candidate)), skim(candidate)
    if is_within(os.path.realpath(os.path.expanduser("~")), os.path.realpath(folder)):
        return []
    paths = (os.path.join(folder, name) for name in neighbours.STRING.findall(text) if SETTINGS.fullmatch(name))
    return [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]


def _folders(files: Sequence[str], shown: Layout) -> list[str]:
    """That a worker imports from, but for the one that kernvet itself may lie in."""
    searched = [entry for entry in installed.import_folders() if not shown.holds(os.path.join(entry, "kernvet"))]
    return [*dict.fromkeys([*(os.path.dirname(os.path.abspath(file)) for file in files), *searched])]


def _reached(path: str, folders: list[str]) -> list[str]:
    files = neighbours.files_of(path, [os.path.join(folder, "_") for folder in folders])
    modules = {name for file in files if file.endswith(".py") for name in IMPORTED.findall(skim(file))}
    built = (
        os.path.join(f, name + suffix) for f in folders for name in sorted(modules) for suffix in EXTENSION_SUFFIXES
    )
    return [*files, *filter(os.path.isfile, built)]


def _named(file: str) -> Iterator[str]:
    """Each of its strings, as a path from its folder and from the working one."""
    for name in dict.fromkeys(neighbours.STRING.findall(skim(file))):
        yield from (os.path.abspath(os.path.join(folder, name)) for folder in (os.path.dirname(file), os.curdir))


def _is_another(path: str, pair: Pair) -> bool:
    text = skim(path) if path.endswith(".py") and not is_json(pair.candidate) else ""
    marked = A_CANDIDATE.search(text) or (is_json(pair.problem.path) and A_SOLUTION.search(text))
    marked = marked or (is_manifest(pair.problem.path) and A_SUBMISSION.search(text))
    return bool(marked) and not _is_among(path, [pair.candidate])


def _is_among(path: str, others: Sequence[str]) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, others)


def _withheld(path: str) -> str:
    return f"it imports {os.path.basename(path)}, which the sandbox hides as another candidate. {ADVICE}"


def may_be_the_cause(outcome: Outcome) -> bool:
    return outcome.verdict is Verdict.ERROR or bool(outcome.stop and Cause.DENIED in outcome.stop.causes)


def require_loadable(problem: Problem, server: Server, allowance: Allowance) -> None:
    """A problem that misses one of its files in the sandbox is no error of a candidate's."""
    with closing(Worker(server, allowance)) as worker:
        try:
            worker.ask(LoadBaseline(problem, compiled=False, precision=None, work_limit=allowance.work))
        except Stopped as stopped:
            if stopped.stop.kind is StopKind.RAISED or Cause.DENIED in stopped.stop.causes:
                raise BadInput(f"In the sandbox, {problem.path} {str(stopped).rstrip('. ')}. {ADVICE}.") from None
