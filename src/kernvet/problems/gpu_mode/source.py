"""A task at one of its tests: `generate_input` makes the data, which `ref_kernel` and `custom_kernel` take."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.core.aborts import NotEmulated
from kernvet.core.result import BadInput, Code, Unchecked
from kernvet.problems.files import execute
from kernvet.problems.gpu_mode import blanks, manifest
from kernvet.problems.gpu_mode.manifest import ENTRY, REFERENCE, Manifest
from kernvet.problems.listing import Statement, check_overrides, listing, value_of
from kernvet.problems.pair import Problem, require_file
from kernvet.problems.source import Candidate, Source, Traits
from kernvet.problems.text import Unreadable
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.trees import CallArguments

ROOTS = ("generate_input", "ref_kernel")
AS_DRAWN = Unchecked(
    Code.REFERENCE, "limits: `dtypes` and `empty` are not tried, since a task's buffers are fixed", "limits"
)
FIRST_DRAW = derive(0, "inputs", 0)  # at the default seed, which gets the test's own
SEEDS = 2**20  # a task may use its seed as a value, such as the mean of what it draws


class Modules:
    """Finds a task's modules where its manifest says, ahead of any others of their names."""

    def __init__(self) -> None:
        self.files: Mapping[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        file = self.files.get(f"{name}.py")
        return spec_from_file_location(name, file) if file else None

    def serve(self, files: Mapping[str, str]) -> None:
        self.files = files
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)


_modules = Modules()  # a process works on one task


class Kernel(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, data: Any) -> Any:
        """A task compares values, whatever their dtypes. So a float64 sum of float32 asks for no float64 kernel."""
        returned = self.function(blanks.allocated(data))
        if isinstance(returned, Tensor) and returned.dtype == torch.float64 and _is_narrower(data):
            return returned.float()
        return returned


def _is_narrower(data: Any) -> bool:
    parts = data if isinstance(data, tuple | list) else [data]
    dtypes = {getattr(part, "dtype", None) for part in parts}
    return torch.float32 in dtypes and torch.float64 not in dtypes


class TaskSource(Source):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        task, arguments = manifest.read(problem.path), _arguments(problem)
        for path in task.files.values():
            require_file(path)
        self.given, self._seed = _given(arguments), arguments.pop("seed", None)
        check_overrides(problem.overrides, self.given, problem.path)
        self.config = arguments | {name: value_of(text) for name, text in problem.overrides.items()}
        found = listing(path := task.files[REFERENCE])
        _require_comparable(task, body := found.statements({}, {}))
        _modules.serve(task.files)
        self._file = file = execute(body, path, "kernvet_problem", {}, set(ROOTS), problem.seed)
        if missing := [name for name in ROOTS if not callable(file.names.get(name))]:
            raise BadInput(f"{problem.path}: its {REFERENCE} defines no {missing[0]}.")
        self.module, self.notes, self.named = file.module, file.notes, found.named
        self.unchecked = _left_out(task, problem)
        self.activate()

    @classmethod
    def reducible(cls, problem: Problem) -> Mapping[str, int | str]:
        return _given(_arguments(problem))

    @property
    def traits(self) -> Traits:
        return Traits(judges_writes=False, fitted=True)

    def activate(self) -> None:
        super().activate()
        sys.modules[REFERENCE.removesuffix(".py")] = self._file.module

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        return Kernel(self._file.names["ref_kernel"])

    def candidate(self, path: str) -> Candidate:
        file = execute(listing(path).statements({}, {}), path, "kernvet_candidate", {}, {ENTRY}, self.problem.seed)
        if not callable(function := file.names.get(ENTRY)):
            raise Unreadable(f"{path} defines no {ENTRY}. Add that function, which takes the task's data.")
        return replace(file.as_candidate(lambda: Kernel(function)), init=None)

    def inputs(self, seed: int) -> CallArguments:
        seed_all(seed)
        seeds = {} if self._seed is None else {"seed": self._seed if seed == FIRST_DRAW else seed % SEEDS}
        arguments = {**self.config, **seeds}
        return (blanks.found_in(lambda: self._file.names["generate_input"](**arguments)),), {}

    def about_reference(self, model: Any) -> str:
        return f"{self.problem.path}: ref_kernel"


def _arguments(problem: Problem) -> dict[str, Any]:
    """Those of the first test, if it names none."""
    return dict((problem.workload or manifest.problems_of(problem)[0].workload or {})["axes"])


def _given(arguments: Mapping[str, Any]) -> dict[str, int | str]:
    return {name: value if type(value) is int else repr(value) for name, value in arguments.items() if name != "seed"}


def _require_comparable(task: Manifest, body: list[Statement]) -> None:
    """A check that tests properties, as of a factorisation, accepts answers that are not the reference's."""
    if task.multi_gpu:
        raise NotEmulated("the task is for several GPUs, and kernvet judges one")
    bound, read = {name for each in body for name in each.binds}, {name for each in body for name in each.reads}
    if {"check_implementation", "ref_kernel"} <= bound and "ref_kernel" not in read:
        raise NotEmulated("check_implementation does not compare with ref_kernel, so other answers may be right too")


def _left_out(task: Manifest, problem: Problem) -> tuple[Unchecked, ...]:
    if not task.benchmarks or (problem.workload and problem.workload["uuid"] in task.benchmarks):
        return (AS_DRAWN,)
    told = "the task's `benchmarks` are judged only if named, as in --workload benchmark-1"
    return AS_DRAWN, Unchecked(Code.UNASKED, told)
