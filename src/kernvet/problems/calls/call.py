"""A call, and the problem and candidate files that it stands in for."""

import base64
import inspect
import io
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.problems.calls.models import can_be_reweighted, model_of
from kernvet.problems.calls.variation import Variation
from kernvet.problems.files import LENT, CallArguments, File, ProblemFile
from kernvet.problems.pair import Problem
from kernvet.tensors.seeds import derive
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, leaves

_numbers = itertools.count()
_held: dict[tuple[str, int], Any] = {}  # arguments that cannot be pickled, by their call's path


def _lookup(key: tuple[str, int]) -> Any:
    return _held[key]


def _split(path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """As `Arguments.of`, but what cannot be pickled, such as a lambda or a local class, is passed as it is."""
    tensors: dict[int, tuple[str, Tensor]] = {}

    class Splitter(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, Tensor) or value.layout != torch.strided:
                return None
            return tensors.setdefault(id(value), (str(len(tensors)), value))[0]

        def reducer_override(self, value: Any) -> Any:
            if value is _lookup or (not callable(value) and _reducible(value)):
                return NotImplemented
            _held[path, id(value)] = value
            return _lookup, ((path, id(value)),)

    frame = io.BytesIO()
    Splitter(frame).dump((args, kwargs))
    return Arguments(base64.b64encode(frame.getvalue()).decode(), duplicate(dict(tensors.values()), "cpu"))


def _reducible(value: Any) -> bool:
    """By its state. One that is pickled by its name, as a dtype is, needs no copy."""
    try:
        return not isinstance(value.__reduce_ex__(pickle.DEFAULT_PROTOCOL), str)
    except Exception:
        return False


@dataclass(frozen=True)
class Call:
    kernel: Any
    reference: Any
    given: Arguments
    variation: Variation
    contracts: Any
    build_kernel: Callable[[], nn.Module]

    def names(self) -> dict[str, str]:
        """What the reference calls each tensor."""
        args, kwargs = self.given.build()
        try:
            named = dict(inspect.signature(model_of(self.reference).forward).bind(*args, **kwargs).arguments)
        except (TypeError, ValueError):
            named = {f"input{at}": value for at, value in enumerate(args)} | kwargs
        paths = {id(leaf): path for name, value in named.items() for path, leaf in leaves(value, name)}
        return {name: paths.get(id(tensor), f"input{name}") for name, tensor in self.given.tensors.items()}


@dataclass(frozen=True)
class CallFile(ProblemFile):
    call: Call
    seed: int
    lengths: Mapping[int, int]  # the new length for each of the given ones that changes

    def activate(self) -> None:
        """It is no module that anything imports."""

    def draw(self, number: int) -> Arguments:
        """The first is the caller's own, whatever the seed."""
        given, seed = self.call.given, derive(self.seed, "inputs", number)
        return Arguments(given.frame, self.call.variation.draw(seed, self.lengths)) if number or self.lengths else given

    def inputs(self) -> Arguments:
        """Through `empty_like`, so that a dry run gets tensors without values."""
        drawn = self.draw(0)
        return Arguments(drawn.frame, {n: torch.empty_like(t).copy_(t.detach()) for n, t in drawn.tensors.items()})

    def arguments(self, builder: str, seed: int) -> CallArguments:
        return self.inputs().build() if builder == "get_inputs" else ((), {})

    def contracts(self) -> Any:
        return self.call.contracts

    @property
    def contracts_line(self) -> str:
        return "outputs="

    @property
    def reweighted(self) -> bool:
        return can_be_reweighted(self.call.kernel, self.call.reference)

    @property
    def candidate(self) -> File:
        return File(self.path, _module(ModelNew=self.call.build_kernel), frozenset(), ())


def _module(**names: Any) -> ModuleType:
    module = ModuleType("kernvet_call")
    vars(module).update(names)
    return module


def _load(call: Call, sizes: Mapping[str, int], problem: Problem) -> CallFile:
    config = {name: int(problem.overrides.get(name, size)) for name, size in sizes.items()}
    lengths = {sizes[name]: size for name, size in config.items() if size != sizes[name]}
    module = _module(Model=partial(model_of, call.reference))
    return CallFile(problem.path, module, frozenset(), (), sizes, config, frozenset(), call, problem.seed, lengths)


def _sizes(call: Call) -> dict[str, int]:
    """Each is named for the first axis that has it."""
    names, found = call.names(), dict[int, str]()
    for name, tensor in call.given.tensors.items():
        for axis, length in enumerate(tensor.shape):
            found.setdefault(length, f"{names[name]}.shape[{axis}]")
    return {found[length]: length for length in call.variation.lengths}


@contextmanager
def lent(arguments: CallArguments, describe: Callable[[Arguments], Call]) -> Iterator[tuple[str, Call]]:
    """A path under which the call can be loaded as a problem."""
    path = f"<call {next(_numbers)}>"
    try:
        call = describe(_split(path, *arguments))
        LENT[path] = partial(_load, call, _sizes(call))
        yield path, call
    finally:
        LENT.pop(path, None)
        for key in [key for key in _held if key[0] == path]:
            del _held[key]
