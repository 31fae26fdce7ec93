"""A user's own function as a contract: `function(actual, expected, *args, **kwargs)`."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

import numpy
import torch
from torch import Tensor

from kernvet.contracts.declared.terms import Misfit, Subject, Tensors, Terms, counted, first_index, users_code
from kernvet.numerics.formats import Arithmetic, as_real
from kernvet.results import Mismatch

LONGEST_REASON = 400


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
