"""The contracts that users declare, and how those of one case are judged together.

A new one is a file with a `Contract` and its `Terms`, and a public name.
"""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch
from torch import Tensor

from kernvet.contracts.close import kind
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band, Envelope, Run, Truth
from kernvet.numerics.formats import Arithmetic, as_real
from kernvet.numerics.spread import Edge

Tensors = Mapping[str, Tensor]

LONGEST_REASON = 400


# What every contract is, and what it comes to on one case.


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


# A user's own function as a contract: `function(actual, expected, *args, **kwargs)`.


def keys_below(path: str, leaf: str) -> list[Any]:
    """`[0, "a"]` for `output[0]['a']` below `output`."""
    try:
        node, keys = ast.parse("_" + leaf.removeprefix(path), mode="eval").body, list[Any]()
        while isinstance(node, ast.Subscript):
            keys.insert(0, ast.literal_eval(node.slice))
            node = node.value
    except (SyntaxError, ValueError):
        raise Misfit(f"a contract cannot name {leaf}. Return a dict with plain keys") from None
    return keys


def _nested(entries: Iterable[tuple[list[Any], Any]]) -> Any:
    groups: dict[Any, list[tuple[list[Any], Any]]] = {}
    for keys, value in entries:
        if not keys:
            return value
        groups.setdefault(keys[0], []).append((keys[1:], value))
    parts = {key: _nested(group) for key, group in groups.items()}
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


class Asked(Terms):
    """It passes by returning True or None, and fails by returning False, a reason or a mask, or by an assertion."""

    apart = True

    def __init__(self, subject: Subject, function: Callable[..., Any]) -> None:
        super().__init__(subject)
        self.function, self.what = function, f"the contract {getattr(function, '__name__', 'function')}"
        for found in self.faults(subject.own, Arithmetic()):
            raise Misfit(f"the reference's own {subject.path} does not pass: {found.message}")

    def _whole(self, tensors: Tensors) -> Any:
        subject = self.subject
        return _nested(
            (keys_below(subject.path, n), tensors[n].clone() if n in tensors else None) for n in subject.kinds
        )

    def faults(self, actual: Tensors, arithmetic: Arithmetic) -> list[Mismatch]:
        path, sides, (args, kwargs) = self.subject.path, (actual, self.subject.own), self.subject.arguments()
        outputs = [self._whole(side) for side in sides]
        with users_code(self.what), torch.no_grad():
            try:
                answer = self.function(*outputs, *args, **kwargs)
            except AssertionError as error:
                answer = str(error)
        if isinstance(answer, str):
            reason = " ".join(answer.split())[:LONGEST_REASON]
            return [Mismatch(path, f"{self.what} rejects it" + (f": {reason}" if reason else ""))]
        if isinstance(answer, Tensor) and answer.dtype == torch.bool:
            return self._where_not(answer, actual) if not answer.all() else []
        if answer is None or isinstance(answer, bool | numpy.bool_):
            return [] if answer is None or answer else [Mismatch(path, f"{self.what} rejects it")]
        raise Misfit(f"{self.what} returned {type(answer).__name__}. Return a bool, a bool tensor, a reason or None")

    def _where_not(self, right: Tensor, actual: Tensors) -> list[Mismatch]:
        path, at = self.subject.path, first_index(~right)
        message = f"{self.what} rejects {counted(~right) if right.dim() else 'it'}"
        if path not in actual or actual[path].shape != right.shape:
            return [Mismatch(path, message + (f", first at {list(at)}" if at else ""))]
        expected, got = (float(as_real(side[path][at]).flatten()[0]) for side in (self.subject.own, actual))
        return [Mismatch(path, message, at, expected, got)]


# Matches what a user declared, one contract or a tuple or dict of them, with the parts of an output.


def terms_of(declared: Any, subject: Subject) -> Iterator[Terms]:
    """Raises Misfit."""
    if declared is None:
        return
    if isinstance(declared, Mapping | list | tuple):
        for key, part in _parts(declared, subject).items():
            yield from terms_of(part, _below(subject, f"{subject.path}[{key!r}]"))
    elif isinstance(declared, type) and issubclass(declared, Contract):
        raise Misfit(f"kv.{declared.__name__} is a class. Write kv.{declared.__name__}()")
    elif not (isinstance(declared, Contract) or callable(declared)):
        raise Misfit(f"{declared!r:.40} is no contract. Give one of kernvet's, a function, or None")
    elif not subject.own:
        raise Misfit(
            f"{subject.path} has a contract, and holds no tensor. For a written argument, use kv.Out(t, contract)"
        )
    else:
        yield declared._terms(subject) if isinstance(declared, Contract) else Asked(subject, declared)


def _parts(declared: Mapping[Any, Any] | list[Any] | tuple[Any, ...], subject: Subject) -> Mapping[Any, Any]:
    """A dict may leave keys out. A tuple has a place for every part, or a contract could land on the wrong one."""
    path = subject.path
    if path in subject.kinds:
        raise Misfit(f"the contracts are a {type(declared).__name__}, and {path} is {subject.kinds[path]}")
    keys = list(dict.fromkeys(keys_below(path, leaf)[0] for leaf in subject.kinds))
    parts = declared if isinstance(declared, Mapping) else dict(enumerate(declared))
    if not set(parts) <= set(keys) or not (isinstance(declared, Mapping) or len(parts) == len(keys)):
        raise Misfit(f"the contracts are for {list(parts)}, and {path} has {keys}")
    return parts


def _below(subject: Subject, path: str) -> Subject:
    kinds = within(path, subject.kinds)
    return replace(subject, path=path, kinds=kinds, own=within(path, subject.own))


def within(path: str, leaves: Mapping[str, Any]) -> dict[str, Any]:
    return {name: leaf for name, leaf in leaves.items() if name == path or name.startswith(path + "[")}


# All the contracts of one case, together with the envelope that judges what they leave to it.


class Agreement:
    """With no terms, it changes nothing."""

    def __init__(self, terms: Iterable[Terms]) -> None:
        self.terms = list(terms)
        self.by_output = {name: terms for terms in self.terms for name in terms.subject.own}
        self.apart = {name for name, terms in self.by_output.items() if terms.apart}

    def can_be_fed(self, name: str) -> bool:
        return name not in self.by_output or self.by_output[name].positional

    def blanked(self, tensors: Tensors) -> dict[str, Tensor]:
        """With zeros where they are undefined."""
        blanked = dict(tensors)
        for name in self.by_output.keys() & tensors.keys():
            mask, tensor = self.by_output[name].defined(name), tensors[name]
            if mask is not None and mask.shape == tensor.shape:
                blanked[name] = torch.where(mask, tensor, torch.zeros_like(tensor))
        return blanked

    def recast(self, tensors: Tensors, *, candidate: bool = False) -> dict[str, Tensor]:
        recast = self.blanked(tensors)
        for terms in self.terms:
            if all(n in recast and recast[n].dim() == own.dim() for n, own in terms.subject.own.items()):
                recast |= (terms.recast_candidate if candidate else terms.recast)(_part(terms, recast))
        return recast

    def following(self, run: Run) -> Run:
        def recast_run(context: AbstractContextManager[object]) -> dict[str, Tensor]:
            tensors = run(context)
            with torch.no_grad(), context:
                return self.recast(tensors)

        return recast_run if self.terms else run

    def envelope(self, truth: Truth, arithmetic: Arithmetic, seed: int) -> Envelope:
        for terms in self.terms:
            truth.edges = [terms.edge(edge) for edge in truth.edges]
        return _Agreed(truth, arithmetic, seed, self) if self.terms else Envelope(truth, arithmetic, seed)

    def judge(
        self, actual: Tensors, arithmetic: Arithmetic, by_value: Callable[[Tensors], Comparison], rival: Tensors | None
    ) -> Comparison:
        """`by_value` judges the recast outputs, less those that are judged apart. Raises Misfit."""
        if not self.terms:
            return by_value(actual)
        faults = [found for terms in self.terms for found in terms.faults(_part(terms, actual), arithmetic)]
        if faults:  # the other outputs may follow from a wrong choice, and would say nothing new
            return Comparison(Standing.OUTSIDE, float("inf"), tuple(faults))
        comparison = Comparison(Standing.INSIDE, zeros_pass=True, rival_passes=None if rival is None else True)
        if actual.keys() - self.apart:
            comparison = by_value(self.recast(actual, candidate=True))
        mismatches = tuple(
            terms.reworded(found, actual) if (terms := self.by_output.get(found.output)) else found
            for found in comparison.mismatches
        )
        if comparison.standing is not Standing.OUTSIDE and (void := next((t.void for t in self.terms if t.void), "")):
            return Comparison(Standing.UNCLEAR, reason=void)
        zeros = {name: torch.zeros_like(actual[name]) for name in self.apart}
        return replace(
            comparison,
            mismatches=mismatches,
            blur=comparison.blur | {terms.subject.path: terms.blur(arithmetic) for terms in self.terms if terms.apart},
            zeros_pass=comparison.zeros_pass and self._would_pass(zeros, arithmetic),
            rival_passes=comparison.rival_passes and self._would_pass(rival or {}, arithmetic),
        )

    def _would_pass(self, other: Tensors, arithmetic: Arithmetic) -> bool:
        apart = [terms for terms in self.terms if terms.apart]
        owns = [pair for terms in apart for pair in terms.subject.own.items()]
        if not all(n in other and (other[n].shape, other[n].dtype) == (own.shape, own.dtype) for n, own in owns):
            return False
        try:
            return not any(terms.faults(_part(terms, other), arithmetic) for terms in apart)
        except Misfit:  # a user's function need not expect an output that we made up
            return False


def _part(terms: Terms, tensors: Tensors) -> Tensors:
    return {name: tensors[name] for name in terms.subject.own}


class _Agreed(Envelope):
    """Has no band for an output that is judged apart. Its truth keeps that output, whose picks steer the others."""

    def __init__(self, truth: Truth, arithmetic: Arithmetic, seed: int, agreement: Agreement) -> None:
        super().__init__(truth, arithmetic, seed)
        self._agreement, self._agreed = agreement, dict[int, dict[str, Band]]()

    def bands(self, runs: int) -> dict[str, Band]:
        if runs not in self._agreed:
            terms, apart = self._agreement.by_output, self._agreement.apart
            bands = {name: band for name, band in super().bands(runs).items() if name not in apart}
            self._agreed[runs] = {n: terms[n].band(n, band) if n in terms else band for n, band in bands.items()}
        return self._agreed[runs]

    def steered(self, steering: Mapping[int, Tensor]) -> Envelope:
        return self._agreement.envelope(super().steered(steering).truth, self.asked, self.seed)
