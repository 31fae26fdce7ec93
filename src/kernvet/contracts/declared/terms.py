"""What every contract is, and what it comes to on one case."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.close import kind
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import Arithmetic
from kernvet.numerics.spread import Edge

Tensors = Mapping[str, Tensor]


class Misfit(Exception):
    """A contract does not fit the reference's output, or raised the cause of this. Never the candidate's fault."""


@contextmanager
def users_code(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Misfit(f"{what} raised") from error


@dataclass(frozen=True)
class Subject:
    """The part of one call's output that a contract was declared for."""

    path: str
    kinds: Mapping[str, str]  # of every leaf at or below the path
    own: Tensors  # the reference's tensors among them
    arguments: Callable[[], tuple[tuple[Any, ...], dict[str, Any]]]  # fresh copies, as they were before the call
    seed: int

    def ask(self, what: str, function: Callable[..., Any]) -> Tensor:
        args, kwargs = self.arguments()
        with users_code(what), torch.no_grad():
            return as_tensor(what, function(*args, **kwargs))

    def only(self, what: str) -> Tensor:
        if self.path not in self.own:
            raise Misfit(f"{what} is for one tensor, and {self.path} has several. Give a contract, or None, for each")
        return self.own[self.path]

    def axis(self, what: str, name: str, dim: int) -> int:
        tensor = self.own[name]
        if not -tensor.dim() <= dim < tensor.dim():
            raise Misfit(f"{what} has dim={dim}, and {name} is {kind(tensor)}")
        return dim % tensor.dim()


def as_tensor(what: str, returned: Any) -> Tensor:
    if not isinstance(returned, Tensor):
        raise TypeError(f"{what} must return a tensor, not {type(returned).__name__}")
    return returned


class Terms:
    """A contract either recasts its outputs for the envelope to judge, or judges them `apart`, by `faults`."""

    apart = False
    positional = False  # each element means the same on both sides, so they can share an upstream gradient
    void = ""  # why nothing can be proved on this case, if so

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def defined(self, name: str) -> Tensor | None:
        """Where an output has a meaning, if not everywhere. The rest is zeroed before anything below sees it."""
        return None

    def recast(self, tensors: Tensors) -> Tensors:
        """The form that all right answers share. The shadow runs follow this too."""
        return tensors

    def recast_candidate(self, tensors: Tensors) -> Tensors:
        return self.recast(tensors)

    def edge(self, edge: Edge) -> Edge:
        """Any one of the reference's discontinuities, as the noisy runs should treat it."""
        return edge

    def band(self, name: str, band: Band) -> Band:
        return band

    def reworded(self, mismatch: Mismatch, actual: Tensors) -> Mismatch:
        """A mismatch of the recast form, told of the output as the candidate returned it."""
        return mismatch

    def faults(self, actual: Tensors, arithmetic: Arithmetic) -> list[Mismatch]:
        return []

    def blur(self, arithmetic: Arithmetic) -> float:
        """Of what is judged apart. Near 1, anything would pass."""
        return 0.0


class Contract:
    def _terms(self, subject: Subject) -> Terms:
        """Raises Misfit."""
        raise NotImplementedError


def require_callable(what: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{what} takes a function of the kernel's arguments, not {type(value).__name__}.")


def first_index(wrong: Tensor) -> tuple[int, ...]:
    return tuple(wrong.nonzero()[0].tolist())


def counted(wrong: Tensor, noun: str = "elements") -> str:
    return f"{int(wrong.sum()):,} of {wrong.numel():,} {noun}"
