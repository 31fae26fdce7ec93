"""Finds where a test says that two tensors are close.

A helper of the test's own is known by what it does: it subtracts the two, takes the size of the whole difference, and
holds that against a bound.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from types import FrameType
from typing import Any

import numpy.testing
import torch
from torch import Tensor
from torch.testing._comparison import TensorLikePair
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.assertions.tape import Tape, View, is_followed
from kernvet.numerics.ops import in_backward, tensors_in
from kernvet.numerics.shadow import ByStorage
from kernvet.process import blame

MOST_CLAIMS = 256  # of one test that are judged: a loop may make one for each element
Pair = tuple[float, float]  # atol and rtol


@dataclass
class Claim:
    path: str
    line: int
    held: bool  # what the test's own comparison said
    tolerance: Pair | None
    views: tuple[View, ...] = ()  # none if they cannot be followed
    tensors: tuple[Tensor, ...] = ()  # copies; none if there was no room


class Form(Enum):
    """What has been made of a difference."""

    SIGNED = auto()
    ABSOLUTE = auto()  # its elements' sizes or the largest of them, so that a bound on it is a tolerance
    MEASURE = auto()  # a norm, a mean or a ratio


COPIES = {"clone", "_to_copy"}
SIZES = {"abs": Form.ABSOLUTE, "pow": Form.MEASURE, "linalg_vector_norm": Form.MEASURE, "norm": Form.MEASURE}
LARGEST = {"max", "amax"}
MEASURES = {"mean", "sum", "sqrt", "div"}
BELOW = {"lt": True, "le": True, "gt": False, "ge": False}  # whether it asks if its first operand is the smaller


@dataclass
class Subtraction:
    tensors: tuple[Tensor, Tensor]
    views: tuple[View, ...]
    is_loss: bool = False  # a gradient was taken of it


@dataclass(frozen=True)
class Difference:
    of: Subtraction
    form: Form
    elements: int


class Claims:
    """Of one test, whose code is in the file at `path`."""

    def __init__(self, path: str) -> None:
        self.path, self.tape = path, Tape(self._heard)
        self.found: dict[object, Claim] = {}  # the latest is last
        self._differences = ByStorage()
        self._by_rms: set[frozenset[View]] = set()  # of these, a bound on the largest difference is only a short cut

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            _current.append(self)
            stack.callback(_current.pop)
            stack.enter_context(self.tape.recording())
            yield

    def clear(self) -> None:
        """Its copies must not wait for the collector of cycles."""
        self.found.clear()
        self._by_rms.clear()
        self._differences.clear()
        self.tape.clear()

    def note(self, first: Any, second: Any, held: bool, tolerance: Pair | None) -> None:
        """Of several things said at one line about the same two tensors, the last counts."""
        followed = is_followed(first) and is_followed(second)
        views = (self.tape.view(first), self.tape.view(second)) if followed else ()
        place = self._place()
        key = (place, frozenset(views)) if views else object()
        claim = self.found.pop(key, None)
        if claim is None:
            claim = Claim(*place, held, tolerance, views)
            if len(self.found) >= MOST_CLAIMS:
                claim.views = tuple(View(replace(view.value, step=None, data=None), view.layout) for view in views)
            elif views and self.tape.has_room(first.nbytes + second.nbytes):
                claim.tensors = tuple(self.tape.held(_copy(t), t.nbytes) for t in (first, second))
        claim.held, claim.tolerance = held, tolerance
        self.found[key] = claim

    def _place(self) -> tuple[str, int]:
        """The innermost line of the test's file, or else of the user's code."""
        frames: list[FrameType] = [sys._getframe()]
        while frames[-1].f_back:
            frames.append(frames[-1].f_back)
        own = [f for f in frames if f.f_code.co_filename == self.path]
        frame = (own or [f for f in frames if blame.is_users(f.f_code.co_filename)] or frames)[0]
        return frame.f_code.co_filename, frame.f_lineno

    def _heard(self, name: str, args: dict[str, Any], returned: Any) -> None:
        first, second = args.get("self"), args.get("other")
        if name in ("allclose", "equal") and in_backward():  # a library's own question
            return
        if name == "allclose":
            self.note(first, second, returned, (args.get("atol", 1e-8), args.get("rtol", 1e-5)))
        elif name == "equal":
            self.note(first, second, returned, (0.0, 0.0))
        elif name == "sub" and is_followed(returned) and self._may_be_compared(args, returned):
            both = args["self"], args["other"]
            self._mark(returned, Subtraction(both, tuple(map(self.tape.view, both))), Form.SIGNED)
        elif self._differences:
            self._follow(name, args, returned)

    def _may_be_compared(self, args: dict[str, Any], returned: Tensor) -> bool:
        both = args["self"], args.get("other")
        alike = all(is_followed(t) and isinstance(t, Tensor) and t.shape == returned.shape for t in both)
        plain = alike and args.get("alpha", 1) == 1 and returned is not both[0] and not in_backward()
        return plain and any(self.tape.value(tensor).after_kernel for tensor in tensors_in(both))

    def _difference(self, value: Any) -> Difference | None:
        """Only if all of it is read: of a part, the test says nothing about the rest."""
        found: Difference | None = self._differences.get(value.untyped_storage()) if is_followed(value) else None
        return found if found and found.elements == value.numel() else None

    def _mark(self, tensor: Tensor, of: Subtraction, form: Form) -> None:
        found = self._differences[tensor.untyped_storage()] = Difference(of, form, tensor.numel())
        if tensor.numel() == 1 and form is not Form.SIGNED and tensor.is_floating_point():
            vars(tensor)["item"] = functools.partial(_item, tensor.detach(), functools.partial(self._bounded, found))

    def _follow(self, name: str, args: dict[str, Any], returned: Any) -> None:
        first, second = args.get("self"), args.get("other")
        found, other = self._difference(first), self._difference(second)
        if name in BELOW and (one := found or other) and not (found and other):
            gap, bound = (first, second) if found else (second, first)
            if one.form is not Form.SIGNED and isinstance(gap, Tensor) and bound is not None:
                self._bound(one, not bool((gap > bound).any()), bound)
            return
        if found and name == "sqrt":
            self._by_rms.add(frozenset(found.of.views))
        if found and in_backward():
            found.of.is_loss = True
        form = found and _form_after(name, found.form, squared=first is second)
        for result in filter(is_followed, tensors_in(returned)):
            self._differences.pop(result.untyped_storage(), None)
            vars(result).pop("item", None)
            if found and form and result is returned:
                self._mark(result, found.of, form)

    def _bounded(self, found: Difference, held: bool, bound: float | None) -> None:
        if self.tape is Tape.running and not self.tape.busy:
            with self.tape.aside(), _disable_current_modes():
                self._bound(found, held, bound)

    def _bound(self, found: Difference, held: bool, bound: Tensor | float | None) -> None:
        subtraction = found.of
        if subtraction.is_loss or tuple(map(self.tape.view, subtraction.tensors)) != subtraction.views:
            return
        tolerance = None
        if found.form is Form.ABSOLUTE and bound is not None and frozenset(subtraction.views) not in self._by_rms:
            spread = isinstance(bound, Tensor) and bound.numel() > 1
            tolerance = _linear(self.tape.view(bound), subtraction.views) if spread else (float(bound), 0.0)  # type: ignore[arg-type]
        self.note(*subtraction.tensors, held, tolerance)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def _form_after(name: str, form: Form, *, squared: bool) -> Form | None:
    if name in COPIES:
        return form
    if name == "mul" and squared:
        return Form.MEASURE
    if form is Form.SIGNED:
        return SIZES.get(name)
    return form if name in LARGEST | {"abs"} else Form.MEASURE if name in MEASURES | SIZES.keys() else None


def _linear(bound: View, compared: tuple[View, ...]) -> Pair | None:
    """The atol and the rtol of a bound that was computed as `atol + rtol * abs(either)`."""
    atol, rtol, value = 0.0, 1.0, bound.value
    while all(value is not view.value for view in compared):
        step = value.step
        if step is None or step.func is None or len(step.reads) != 1:
            return None
        if step.name in ("add", "mul") and isinstance(number := step.args.get("other"), int | float):
            atol, rtol = (atol + rtol * number, rtol) if step.name == "add" else (atol, rtol * number)
        elif step.name not in {*COPIES, "abs"}:
            return None
        value = step.reads[0]
    return atol, rtol


# The size of a difference, once it is a number of Python's.

Told = Callable[[bool, float | None], None]


def _item(tensor: Tensor, told: Told) -> float:
    return _Size(tensor.item(), told)


class _Size(float):
    """Tells when it is held against a bound, and whether it was the smaller."""

    def __new__(cls, value: float, told: Told | None = None) -> "_Size":
        size = super().__new__(cls, value)
        vars(size)["told"] = told
        return size

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)


def _comparing(compare: Callable[[float, Any], bool]) -> Callable[[_Size, Any], Any]:
    def compared(size: _Size, bound: Any) -> Any:
        if isinstance(bound, int | float) and not isinstance(bound, _Size) and (told := vars(size)["told"]):
            told(not float(size) > bound, float(bound))
        return compare(float(size), float(bound) if isinstance(bound, _Size) else bound)

    return compared


def _scaling(scale: Callable[[float, Any], Any]) -> Callable[[_Size, Any], Any]:
    def scaled(size: _Size, by: Any) -> Any:
        result, told = scale(float(size), float(by) if isinstance(by, _Size) else by), vars(size)["told"]
        return _Size(result, lambda held, _: told(held, None)) if told and type(result) is float and by > 0 else result

    return scaled


_Size.__name__ = "float"  # xdist picks a serialiser by this name
for _name in BELOW:
    setattr(_Size, f"__{_name}__", _comparing(getattr(operator, _name)))
for _name, _scale in (("truediv", operator.truediv), ("mul", operator.mul), ("rmul", operator.mul)):
    setattr(_Size, f"__{_name}__", _scaling(_scale))


# The comparisons that are no single op.

_current: list[Claims] = []


@functools.cache
def install() -> None:
    """Before any test file is imported, since it may take these by name."""
    pair: Any = TensorLikePair  # behind assert_close, whatever holds the tensors, and TestCase.assertEqual
    pair._compare_values = _noting(pair._compare_values, lambda self, a, b: (a, b, (self.atol, self.rtol)))
    numpy.testing.assert_allclose = _noting(numpy.testing.assert_allclose, _of_arrays)


def _noting(compare: Callable[..., None], read: Callable[..., tuple[Any, Any, Pair] | None]) -> Callable[..., None]:
    @functools.wraps(compare)
    def noting(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if not _current or _current[-1].tape.busy:
            return compare(*args, **kwargs)
        claims, held = _current[-1], False
        with claims.tape.aside():
            try:
                compare(*args, **kwargs)
                held = True
            finally:
                with _disable_current_modes():
                    if said := read(*args, **kwargs):
                        claims.note(said[0], said[1], held, said[2])

    return noting


def _of_arrays(
    actual: Any = None, desired: Any = None, rtol: Any = 1e-7, atol: Any = 0.0, *_: Any, **__: Any
) -> tuple[Any, Any, Pair] | None:
    """`Tensor.numpy` leaves a tensor as the array's base."""
    sides = [side if isinstance(side, Tensor) else getattr(side, "base", None) for side in (actual, desired)]
    if not any(isinstance(side, Tensor) for side in sides) or not all(isinstance(n, int | float) for n in (atol, rtol)):
        return None
    first, second = (side if isinstance(side, Tensor) else None for side in sides)
    return first, second, (float(atol), float(rtol))
