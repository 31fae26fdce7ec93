"""One config of a suite, as the problem and candidate files that it stands in for."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

from torch import Tensor

from kernvet.backends import standin
from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.calls.models import can_be_reweighted, model_of
from kernvet.problems.files import CallArguments, File, ProblemFile
from kernvet.problems.listing import named_in
from kernvet.problems.pair import Problem
from kernvet.problems.stepper import Invariant, Stepper
from kernvet.problems.steps import Graph, Step
from kernvet.problems.suites import module as importing
from kernvet.problems.suites.declaration import Suite
from kernvet.space.config import Config
from kernvet.space.flags import Enter, Environment, contexts_of, environment_of
from kernvet.space.spelling import read
from kernvet.tensors.seeds import derive, seed_all


@dataclass(frozen=True)
class DrawnFile(ProblemFile):
    suite: Suite
    drawn: Config

    @property
    def names(self) -> dict[str, Any]:
        return {"Model": self._model(self.suite.reference)}

    @property
    def candidate(self) -> File:
        module = ModuleType(importing.MODULE)
        vars(module)["ModelNew"] = self._model(self.suite.kernel, self.suite.invariant)
        return File(self.path, module, frozenset(), ())

    def _model(self, called: Any, invariant: Invariant | None = None) -> Callable[..., Any]:
        build = _builder(called)
        return (lambda *args, **kwargs: Stepper(build(*args, **kwargs), invariant)) if self.suite.steps else build

    def _steps(self, made: Any) -> list[Step]:
        steps = list(made) if isinstance(made, Iterable) and not isinstance(made, Tensor) else [made]
        strays = (f"a {type(step).__name__}" for step in steps if not isinstance(step, Step))
        if given := next(strays, "" if steps else "no step"):
            raise BadInput(f"{self.path}: steps= gave {given}. Return or yield kv.Steps.")
        return steps

    def graph(self) -> Any:
        graph = self.suite.graph
        found = graph(self.drawn) if callable(graph) else graph
        return found if isinstance(found, Graph) else None

    def arguments(self, builder: str, seed: int) -> CallArguments:
        option = "inputs" if builder == "get_inputs" else "init"
        build = getattr(self.suite, option)
        seed_all(seed)
        if option == "inputs" and self.suite.steps:
            return (self._steps(self.suite.steps(self.drawn)),), {}
        made = build(self.drawn) if build else ()
        if isinstance(made, Mapping) and all(isinstance(key, str) for key in made):
            return (), dict(made)
        if isinstance(made, list | tuple | Tensor):
            return ((made,) if isinstance(made, Tensor) else tuple(made)), {}
        advice = "Return a tuple of arguments, or a dict of keywords"
        raise BadInput(f"{self.path}: {option}= returned {type(made).__name__}. {advice}.")

    def contracts(self) -> Any:
        return self.suite.outputs

    def gradient_contracts(self) -> Mapping[str, Any]:
        return self.suite.gradients

    @property
    def environment(self) -> Environment:
        return environment_of(self.suite.space, self.drawn)

    @property
    def contexts(self) -> list[Enter]:
        return contexts_of(self.suite.space, self.drawn)

    @property
    def contracts_line(self) -> str:
        return f"{self.path}: the contracts of {self.suite.name}"

    @property
    def reweighted(self) -> bool:
        """A module that is already built may have made something of its weights that would not follow new values."""
        sides = self.suite.kernel, self.suite.reference
        return all(isinstance(side, type) for side in sides) or can_be_reweighted(*sides)


def _builder(called: Any) -> Callable[..., Any]:
    return called if isinstance(called, type) else lambda *args, **kwargs: model_of(called)


@functools.cache
def _compiled(path: str) -> tuple[CodeType, frozenset[Any]]:
    return importing.compiled(path, standin.rewrite), named_in(text.parse(path))


def load(problem: Problem) -> DrawnFile:
    """The file runs anew each time: what one case leaves in its globals must not reach the next, or no replay holds."""
    code, named = _compiled(problem.path)
    sys.path[:0] = [folder for folder in problem.imports if folder not in sys.path]
    seed_all(derive(problem.seed, "import"))
    module = importing.execute(code)
    suites = importing.suites_in(vars(module), problem.path)
    if problem.suite not in suites:
        raise BadInput(f"{problem.path} has no suite named {problem.suite}. It has: {', '.join(suites) or 'none'}.")
    suite = suites[problem.suite]
    config = read(suite.space, problem.config)
    return DrawnFile(problem.path, module, frozenset(), (), {}, problem.config, named, suite, config)
