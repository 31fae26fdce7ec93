"""Problem and candidate files in KernelBench's and auto_bench's form, or with a plain function for a model."""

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

from kernvet.problems import functions, text
from kernvet.problems.callables import model_of
from kernvet.problems.functions import Offer
from kernvet.problems.listing import INLINE, Statement, check_overrides, listing, run_needed, value_of
from kernvet.problems.pair import Problem
from kernvet.problems.source import Build, Candidate, Source
from kernvet.problems.text import Unreadable
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.trees import CallArguments

ROOTS = {"Model", *functions.DECLARATIONS}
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
        offer = _offer(body, "Model", "ModelNew")
        self._file = file = execute(body, problem.path, "kernvet_problem", {}, {*ROOTS, *offer.named}, problem.seed)
        self._function = _function(file, "Model", offer)
        if not self._function:
            _require(file, "Model", "class")
        _require(file, "get_inputs", "function")
        self.module, self.notes, self.config = file.module, file.notes, _config(file, self.given, problem)

    @classmethod
    def reducible(cls, problem: Problem) -> Mapping[str, int | str]:
        return listing(problem.path).given

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        names = self._file.names
        return model_of(names[self._function]) if self._function else names["Model"](*args, **kwargs)

    def candidate(self, path: str) -> Candidate:
        """It starts with the problem's names, as KernelBench's CUDA candidates expect."""
        problem, names = self.problem, self._file.names
        if text.is_json(path):
            raise Unreadable(f"{path} is JSON, and a solution needs a definition. {problem.path} is not one.")
        body = listing(path).statements(problem.overrides, self.given)
        _forget_neighbours(of=problem.path, unless_beside=path)
        _answer_to_its_name(self._file, beside=path)
        inherited = {name: value for name, value in names.items() if not name.startswith("__") and name != "ModelNew"}
        offer = _offer(body, "ModelNew") if self._function else Offer()
        file = execute(body, path, "kernvet_candidate", inherited, {*ROOTS, "ModelNew", *offer.named}, problem.seed)
        if name := _function(file, "ModelNew", offer):
            told = f"{name}() of {os.path.basename(path)} is held against {self._function}()"
            return Candidate(partial(model_of, file.names[name]), list(file.names.values()), None, (*file.notes, told))
        if self._function and "ModelNew" not in file.names:
            raise Unreadable(f"{path} has no function to call, and no ModelNew. Add one, or name it in __all__.")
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
        place = self._place(getattr(model, "forward", None), self._function or "Model.forward")
        return place or f"{self.problem.path}: {self._function or 'Model'}"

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


def _offer(body: list[Statement], *classes: str) -> Offer:
    has_class = any(statement.binds.intersection(classes) for statement in body)
    return Offer() if has_class else functions.offer([statement.node for statement in body])


def _function(file: File, model: str, offer: Offer) -> str | None:
    """That takes the place of this class, if one does. It is never one that the file only inherited."""
    own = {name: file.names[name] for name in file.own}
    return None if callable(file.names.get(model)) else offer.choice(own, file.path)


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
        is_shown = config.get(name.partition("[")[0]) is not None  # a local is not, nor an entry of a dict
        if isinstance(size, int) and not (unnamed or is_shown):
            config[name] = value_of(problem.overrides.get(name, str(size)))
    return {name: value for name, value in config.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, list | tuple):
        return list(value) if value and all(isinstance(item, int) for item in value) else None
    short_text = isinstance(value, str) and len(value) <= LONGEST_CONFIG_TEXT
    return value if short_text or isinstance(value, int | float) else None
