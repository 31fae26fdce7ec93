"""What the oracle and the worker know of a problem, whatever its format. `formats.py` opens one."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from kernvet.core.result import Unchecked
from kernvet.problems.laws import Law
from kernvet.problems.pair import Problem
from kernvet.problems.wrappers import Promise, promises_of, with_garbage
from kernvet.space.flags import Enter, Environment
from kernvet.tensors.state import derive, reseeding, seed_all
from kernvet.tensors.trees import Arguments, CallArguments

Build = Callable[..., Any]  # a model, from init arguments
Init = Callable[[int], CallArguments]  # those arguments, under a seed


@dataclass(frozen=True)
class Traits:
    redraws: bool = True  # else every draw is the same
    shares_weights: bool = True  # else each side keeps its own
    reweighted: bool = True  # both models can be built again with other weights
    marks: bool = True  # `requires_grad` on an input says that gradients are wanted
    may_be_empty: bool = False  # its outputs may rightly have no elements
    judges_writes: bool = True  # else what the reference writes to an input is only a candidate's to write too
    fitted: bool = False  # its arguments describe output buffers, which fit only the shapes and dtypes that were drawn
    laws: Mapping[str, Law | None] = field(default_factory=dict)  # by tensor, where no code draws the inputs
    promises: Mapping[str, Promise] = field(default_factory=dict)  # likewise


@dataclass(frozen=True)
class Candidate:
    build: Build
    held: Sequence[Any]  # the values that its code can name
    init: Init | None = None  # if it has init arguments of its own
    notes: tuple[str, ...] = ()


class Source(ABC):
    """One problem at one config. Making one runs the problem's top level."""

    config: Mapping[str, Any]  # the constants or knobs as they turned out
    given: Mapping[str, int | str] = {}  # the constants that can be overridden, before any is
    named: frozenset[Any] = frozenset()  # the keywords, attributes and negative literals in its text
    notes: tuple[str, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()  # what the problem states, and no case of it covers
    module: ModuleType | None = None  # that its top level ran in
    truncating = False  # the result to be judged may come from an interpreter whose casts truncate
    computed = False  # the result to be judged was made before

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @classmethod
    def reducible(cls, problem: Problem) -> Mapping[str, int | str]:
        """The constants that may be cut to fit the machine, found without running anything."""
        return {}

    @abstractmethod
    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """A new model, from init arguments."""

    @abstractmethod
    def candidate(self, path: str) -> Candidate:
        """Runs the candidate's code, so it is for a worker alone."""

    @abstractmethod
    def inputs(self, seed: int) -> CallArguments:
        """As the problem makes them: if it seeds itself, they are the same for every seed."""

    def init(self, seed: int) -> CallArguments:
        return (), {}

    def draw(self, number: int) -> Arguments:
        """The first at the default seed is the problem's own, even where that seeds itself."""
        seed = derive(self.problem.seed, "inputs", number)
        with reseeding(seed) if number or self.problem.seed else nullcontext():
            drawn = Arguments.of(*self.inputs(seed))
        return Arguments(drawn.frame, with_garbage(drawn.tensors, promises_of(drawn.tensors)))

    def sample(self) -> Arguments:
        """Any one draw, for its shapes and its cost."""
        return Arguments.of(*self.inputs(0))

    def constructor(self, seed: int) -> Callable[[], Any]:
        return constructor(self.reference, self.init, seed)

    @property
    def traits(self) -> Traits:
        return Traits()

    @property
    def sizes(self) -> dict[str, int]:
        return {name: value for name, value in self.given.items() if isinstance(value, int)}

    def contracts(self) -> Any:
        return None

    def peer(self) -> Any:
        """Another kernel, whose very bits pass."""
        return None

    def gradient_contracts(self) -> Mapping[str, Any]:
        """By the name of the argument."""
        return {}

    def graph(self) -> Any:
        """How to capture the candidate, if the problem says."""
        return None

    @property
    def environment(self) -> Environment:
        return {}

    @property
    def contexts(self) -> list[Enter]:
        """In which the candidate is built and called."""
        return []

    def activate(self) -> None:
        """Let the classes in its inputs be found again, after the problem has been opened at other sizes."""
        if self.module:
            sys.modules[self.module.__name__] = self.module

    def about_reference(self, model: Any) -> str:
        """How an error in the reference starts."""
        return f"{self.problem.path}: the reference"

    def about_contracts(self) -> str:
        """How an error in the contracts starts."""
        return f"{self.problem.path}:"


Opener = Callable[[Problem], Source]


def constructor(build: Build, init: Init, seed: int) -> Callable[[], Any]:
    """Both sides' constructors start from the same seed."""

    def make() -> Any:
        args, kwargs = init(derive(seed, "init"))
        seed_all(derive(seed, "weights"))
        return build(*args, **kwargs)

    return make
