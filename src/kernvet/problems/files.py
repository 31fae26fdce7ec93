"""Problem and candidate files in KernelBench's and auto_bench's form."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.machinery import PathFinder
from itertools import takewhile
from types import ModuleType
from typing import Any

import torch

from kernvet.problems import text
from kernvet.problems.listing import INLINE, Statement, check_overrides, givens, listing, run_needed, value_of
from kernvet.problems.pair import Problem
from kernvet.problems.source import Build, Candidate, Source
from kernvet.problems.text import Unreadable
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.trees import CallArguments

ROOTS = {"Model", "get_inputs", "get_init_inputs", "get_contracts", "get_graph"}
LONGEST_CONFIG_TEXT = 40  # longer strings are source code or prose


@dataclass(frozen=True)
class File:
    """A Python file that has been run."""

    path: str
    module: ModuleType
    own: frozenset[str]  # the globals that it bound itself
    notes: tuple[str, ...]

    @property
    def names(self) -> dict[str, Any]:
        return vars(self.module)

    def arguments(self, builder: str, seed: int) -> CallArguments:
        """Call `get_inputs` or `get_init_inputs` under a seed."""
        seed_all(seed)
        made = self.names[builder]() if builder in self.names else None
        if made is None or isinstance(made, list | tuple):
            return tuple(made or ()), {}
        if isinstance(made, dict) and all(isinstance(key, str) for key in made):
            return (), made
        if isinstance(made, torch.Tensor):
            return (made,), {}
        raise Unreadable(f"{builder}() in {self.path} returned {type(made).__name__}. Return a list of arguments.")

    def as_candidate(self, build: Build) -> Candidate:
        init = partial(self.arguments, "get_init_inputs") if "get_init_inputs" in self.own else None
        return Candidate(build, list(self.names.values()), init, self.notes)


class FileSource(Source):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        found = listing(problem.path)
        self.given, self.named = found.given, found.named
        check_overrides(problem.overrides, self.given, problem.path)
        body = found.statements(problem.overrides, self.given)
        self._file = file = execute(body, problem.path, "kernvet_problem", {}, ROOTS, problem.seed)
        _require(file, "Model", "class")
        _require(file, "get_inputs", "function")
        self.module, self.notes, self.config = file.module, file.notes, _config(file, self.given, problem)

    @classmethod
    def reducible(cls, problem: Problem) -> Mapping[str, int | str]:
        return givens(text.parse(problem.path))

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._file.names["Model"](*args, **kwargs)

    def candidate(self, path: str) -> Candidate:
        """It starts with the problem's names, as KernelBench's CUDA candidates expect."""
        problem, names = self.problem, self._file.names
        if text.is_json(path):
            raise Unreadable(f"{path} is JSON, and a solution needs a definition. {problem.path} is not one.")
        body = listing(path).statements(problem.overrides, self.given)
        _forget_neighbours(of=problem.path, unless_beside=path)
        _answer_to_its_name(self._file, beside=path)
        inherited = {name: value for name, value in names.items() if not name.startswith("__") and name != "ModelNew"}
        file = execute(body, path, "kernvet_candidate", inherited, {*ROOTS, "ModelNew"}, problem.seed)
        _require(file, "ModelNew", "class")
        return file.as_candidate(file.names["ModelNew"])

    def inputs(self, seed: int) -> CallArguments:
        return self._file.arguments("get_inputs", seed)

    def init(self, seed: int) -> CallArguments:
        return self._file.arguments("get_init_inputs", seed)

    def contracts(self) -> Any:
        return self._declared("get_contracts")

    def graph(self) -> Any:
        return self._declared("get_graph")

    def _declared(self, function: str) -> Any:
        return self._file.names[function]() if function in self._file.names else None

    def about_reference(self, model: Any) -> str:
        return self._place(getattr(model, "forward", None), "Model.forward") or f"{self.problem.path}: Model"

    def about_contracts(self) -> str:
        place = self._place(self._file.names.get("get_contracts"), "get_contracts")
        return f"{place}:" if place else f"{self.problem.path}: get_contracts:"

    def _place(self, function: Any, name: str) -> str | None:
        code = getattr(function, "__code__", None)
        return code and f"{self.problem.path}:{code.co_firstlineno}: {name}"


def execute(body: list[Statement], path: str, name: str, inherited: dict[str, Any], roots: set[str], seed: int) -> File:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = filename = os.path.abspath(path)
    names, folder = vars(module), os.path.dirname(filename)
    names.update(inherited)
    sys.dont_write_bytecode = True  # leave the user's folders as they are
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    seed_all(derive(seed, "import"))
    notes = run_needed(body, names, roots)
    own = frozenset(key for key, value in names.items() if key not in inherited or inherited[key] is not value)
    return File(path, module, own, tuple(f"{os.path.basename(path)}: {note}" for note in notes))


def _forget_neighbours(of: str, unless_beside: str) -> None:
    """Each folder may have a `utils.py` of its own."""
    ours, theirs = (os.path.dirname(os.path.abspath(path)) for path in (of, unless_beside))
    newer = takewhile(__name__.__ne__, reversed(sys.modules))  # no file of the user's came before this one
    for name in () if ours == theirs else [name for name in newer if "." not in name]:
        is_theirs_too = any(os.path.exists(os.path.join(theirs, name + suffix)) for suffix in (".py", ""))
        if is_theirs_too and os.path.dirname(getattr(sys.modules[name], "__file__", None) or "") == ours:
            del sys.modules[name]


def _answer_to_its_name(loaded: File, beside: str) -> None:
    """A candidate that imports its problem must get this copy, whose constants are overridden."""
    name = os.path.splitext(os.path.basename(loaded.path))[0]
    is_free = name not in sys.modules or getattr(sys.modules[name], "__name__", "") == loaded.module.__name__
    if is_free and _origin(name, os.path.dirname(os.path.abspath(beside)), *sys.path) == os.path.abspath(loaded.path):
        sys.modules[name] = loaded.module


@lru_cache(maxsize=1)
def _origin(name: str, *folders: str) -> str | None:
    found = PathFinder.find_spec(name, folders)
    return found.origin if found else None


def _require(file: File, name: str, what: str) -> None:
    if callable(file.names.get(name)):
        return
    defined = {key: file.names[key] for key in sorted(file.own)}
    alike = [k for k, v in defined.items() if isinstance(v, type) and issubclass(v, torch.nn.Module)]
    found = f" (found {', '.join(alike)})" if what == "class" and alike else ""
    raise Unreadable(f"{file.path} defines no {name}{found}. {_remedy(name, what, alike)}")


def _remedy(name: str, what: str, classes: list[str]) -> str:
    if name == "Model" and "ModelNew" in classes:
        return "It looks like a candidate: name the problem first."
    if what != "class":
        return f"Add that {what}."
    return "Rename the class." if classes else "Add a torch.nn.Module of that name, whose forward makes the call."


def _config(file: File, given: Mapping[str, int | str], problem: Problem) -> dict[str, Any]:
    """The constants as they turned out, computed ones included."""
    config = {name: _plain(file.names[name]) for name in given if name in file.names}
    for name, size in given.items():
        unnamed = name.startswith(INLINE) and name not in problem.overrides
        if (
            isinstance(size, int) and not unnamed and config.get(name.partition("[")[0]) is None
        ):  # a local, or an entry of a dict
            config[name] = value_of(problem.overrides.get(name, str(size)))
    return {name: value for name, value in config.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, list | tuple):
        return list(value) if value and all(isinstance(item, int) for item in value) else None
    short_text = isinstance(value, str) and len(value) <= LONGEST_CONFIG_TEXT
    return value if short_text or isinstance(value, int | float) else None
