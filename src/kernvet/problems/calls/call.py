"""One call of a kernel and its reference, as a source in the caller's own process."""

import base64
import inspect
import io
import pickle
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from kernvet.problems.calls.models import can_be_reweighted, model_of
from kernvet.problems.calls.variation import Variation
from kernvet.problems.pair import Problem
from kernvet.problems.source import Build, Candidate, Source, Traits
from kernvet.tensors.seeds import derive
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, CallArguments, leaves


@dataclass(eq=False)
class _Held:
    """An argument that cannot be pickled. A frame names it by id, for as long as its call lives."""

    value: Any


_held = WeakValueDictionary[int, _Held]()


def _lookup(key: int) -> Any:
    return _held[key].value


def _split(arguments: CallArguments) -> tuple[Arguments, list[_Held]]:
    """As `Arguments.of`, but what cannot be pickled, such as a lambda or a local class, is passed as it is."""
    tensors: dict[int, tuple[str, Tensor]] = {}
    held: list[_Held] = []

    class Splitter(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, Tensor) or value.layout != torch.strided:
                return None
            return tensors.setdefault(id(value), (str(len(tensors)), value))[0]

        def reducer_override(self, value: Any) -> Any:
            if value is _lookup or (not callable(value) and _reducible(value)):
                return NotImplemented
            held.append(_Held(value))
            _held[id(held[-1])] = held[-1]
            return _lookup, (id(held[-1]),)

    frame = io.BytesIO()
    Splitter(frame).dump(arguments)
    return Arguments(base64.b64encode(frame.getvalue()).decode(), duplicate(dict(tensors.values()), "cpu")), held


def _reducible(value: Any) -> bool:
    """By its state. One that is pickled by its name, as a dtype is, needs no copy."""
    try:
        return not isinstance(value.__reduce_ex__(pickle.DEFAULT_PROTOCOL), str)
    except Exception:
        return False


class Call:
    """`build` makes the model that is judged. With `redraw`, arguments that look drawn may get other values."""

    def __init__(
        self,
        kernel: Any,
        reference: Any,
        arguments: CallArguments,
        build: Build,
        outputs: Any,
        device: str,
        redraw: bool,
    ) -> None:
        self.kernel, self.reference, self.build, self.outputs = kernel, reference, build, outputs
        self.given, self._held = _split(arguments)
        self.variation = Variation(kernel, reference, self.given, device, redraw)
        self.sizes = self._sizes()

    def open(self, problem: Problem) -> Source:
        return CallSource(problem, self)

    def _sizes(self) -> dict[str, int]:
        """Each is named for the first axis that has it."""
        names, found = self.names(), dict[int, str]()
        for name, tensor in self.given.tensors.items():
            for axis, length in enumerate(tensor.shape):
                found.setdefault(length, f"{names[name]}.shape[{axis}]")
        return {found[length]: length for length in self.variation.lengths}

    def names(self) -> dict[str, str]:
        """What the reference calls each tensor."""
        args, kwargs = self.given.build()
        try:
            named = dict(inspect.signature(model_of(self.reference).forward).bind(*args, **kwargs).arguments)
        except (TypeError, ValueError):
            named = {f"input{at}": value for at, value in enumerate(args)} | kwargs
        paths = {id(leaf): path for name, value in named.items() for path, leaf in leaves(value, name)}
        return {name: paths.get(id(tensor), f"input{name}") for name, tensor in self.given.tensors.items()}


class CallSource(Source):
    def __init__(self, problem: Problem, call: Call) -> None:
        super().__init__(problem)
        self._call, self.given = call, call.sizes
        self.config = {name: int(problem.overrides.get(name, size)) for name, size in call.sizes.items()}
        # The new length for each of the given ones that changes.
        self._lengths = {call.sizes[name]: size for name, size in self.config.items() if size != call.sizes[name]}

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        return model_of(self._call.reference)

    def candidate(self, path: str) -> Candidate:
        return Candidate(self._call.build, ())

    def draw(self, number: int) -> Arguments:
        """The first is the caller's own, whatever the seed."""
        given, seed = self._call.given, derive(self.problem.seed, "inputs", number)
        if not (number or self._lengths):
            return given
        return Arguments(given.frame, self._call.variation.draw(seed, self._lengths))

    def sample(self) -> Arguments:
        """Through `empty_like`, so that a dry run gets tensors without values."""
        drawn = self.draw(0)
        return Arguments(drawn.frame, {n: torch.empty_like(t).copy_(t.detach()) for n, t in drawn.tensors.items()})

    def inputs(self, seed: int) -> CallArguments:
        return self.sample().build()

    @property
    def traits(self) -> Traits:
        call, laws = self._call, self._call.variation.laws
        return Traits(
            redraws=bool(laws),
            shares_weights=False,
            reweighted=can_be_reweighted(call.kernel, call.reference),
            laws={name: laws.get(name) for name in call.given.tensors},
        )

    def contracts(self) -> Any:
        return self._call.outputs

    def about_reference(self, model: Any) -> str:
        return self.problem.subject

    def about_contracts(self) -> str:
        return "In outputs=,"
