"""One config of a suite."""

import functools
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import Tensor

from kernvet.backends import errors, standin, triton
from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.callables import can_be_reweighted, model_of
from kernvet.problems.listing import named_in
from kernvet.problems.pair import Problem
from kernvet.problems.source import Candidate, Source, Traits
from kernvet.problems.stepper import Invariant, Stepper
from kernvet.problems.steps import Graph, Step
from kernvet.problems.suites import compiled, execute, suites_in
from kernvet.space.draws import read
from kernvet.space.flags import Enter, Environment, contexts_of, environment_of
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.trees import CallArguments


class SuiteSource(Source):
    def __init__(self, problem: Problem) -> None:
        """The file runs anew each time: what one case leaves in its globals must not reach the next."""
        super().__init__(problem)
        code, self.named = _compiled(problem.path)
        sys.path[:0] = [folder for folder in problem.imports if folder not in sys.path]
        seed_all(derive(problem.seed, "import"))
        self.module = execute(code)
        suites = suites_in(vars(self.module), problem.path)
        if problem.suite not in suites:
            raise BadInput(f"{problem.path} has no suite named {problem.suite}. It has: {', '.join(suites) or 'none'}.")
        self._suite, self.config = suites[problem.suite], problem.config
        self._config = read(self._suite.space, problem.config)

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._model(self._suite.reference, None, *args, **kwargs)

    def candidate(self, path: str) -> Candidate:
        build = functools.partial(self._model, self._suite.kernel, self._suite.invariant)
        return Candidate(build, [self._suite.kernel, *vars(self.module).values()])

    def _model(self, called: Any, invariant: Invariant | None, /, *args: Any, **kwargs: Any) -> Any:
        model = called(*args, **kwargs) if isinstance(called, type) else model_of(called)
        return Stepper(model, invariant) if self._suite.steps else model

    def inputs(self, seed: int) -> CallArguments:
        if not self._suite.steps:
            return self._arguments("inputs", seed)
        seed_all(seed)
        made = self._suite.steps(self._config)
        steps = list(made) if isinstance(made, Iterable) and not isinstance(made, Tensor) else [made]
        strays = (f"a {type(step).__name__}" for step in steps if not isinstance(step, Step))
        if given := next(strays, "" if steps else "no step"):
            raise BadInput(f"{self.problem.path}: steps= gave {given}. Return or yield kv.Steps.")
        return (steps,), {}

    def init(self, seed: int) -> CallArguments:
        return self._arguments("init", seed)

    def _arguments(self, option: str, seed: int) -> CallArguments:
        build = getattr(self._suite, option)
        seed_all(seed)
        made = build(self._config) if build else ()
        if isinstance(made, Mapping) and all(isinstance(key, str) for key in made):
            return (), dict(made)
        if isinstance(made, list | tuple | Tensor):
            return ((made,) if isinstance(made, Tensor) else tuple(made)), {}
        advice = "Return a tuple of arguments, or a dict of keywords"
        raise BadInput(f"{self.problem.path}: {option}= returned {type(made).__name__}. {advice}.")

    @property
    def traits(self) -> Traits:
        """A module that is already built may have made something of its weights that would not follow new values."""
        sides = self._suite.kernel, self._suite.reference
        reweighted = all(isinstance(side, type) for side in sides) or can_be_reweighted(*sides)
        return Traits(reweighted=reweighted, may_be_empty=True)  # a space may reach a size of 0

    def contracts(self) -> Any:
        return self._suite.outputs

    def gradient_contracts(self) -> Mapping[str, Any]:
        return self._suite.gradients

    def graph(self) -> Any:
        graph = self._suite.graph
        found = graph(self._config) if callable(graph) else graph
        return found if isinstance(found, Graph) else None

    @property
    def environment(self) -> Environment:
        return environment_of(self._suite.space, self._config)

    @property
    def contexts(self) -> list[Enter]:
        return contexts_of(self._suite.space, self._config)

    def about_contracts(self) -> str:
        return f"{self.problem.path}: the contracts of {self._suite.name}:"


@functools.cache
def _compiled(path: str) -> tuple[CodeType, frozenset[Any]]:
    return compiled(path, standin.rewrite), named_in(text.parse(path))


def retry(path: str, error: BaseException) -> ModuleType | None:
    """Imports a file whose top level needs an accelerator, in a judge that has none. This changes torch for good."""
    if torch.accelerator.is_available() or not errors.lacks(error):
        return None
    standin.install("cpu")
    triton.lend_driver()
    return execute(compiled(path, standin.rewrite))
