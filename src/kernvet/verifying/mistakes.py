"""The habits of `torch.testing.assert_close`, and other slips in a call, each with what to write instead."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kernvet.results import BadInput

__tracebackhide__ = True

CLOSE, VERIFY = "kv.assert_close(actual, reference, *args)", "kv.verify(kernel, reference, *args)"
TORCHS = {"atol", "rtol", "equal_nan", "msg", "check_device", "check_dtype", "check_layout", "check_stride"}


def vet_verify(kernel: Any, reference: Any) -> None:
    if not callable(kernel) and callable(reference):
        kind = type(kernel).__name__
        raise BadInput(f"The kernel must be a function or a module, not {kind}. For a result, use {CLOSE}.")
    _vet_class("kernel", kernel)
    _vet_reference(reference, VERIFY)


def vet_assert_close(actual: Any, reference: Any) -> None:
    if callable(actual):
        remedy = f"To judge a kernel, use {VERIFY}" if callable(reference) else f"The order is {CLOSE}"
        raise BadInput(f"The first argument must be a result, not a function or a module. {remedy}.")
    _vet_reference(reference, CLOSE)


def _vet_reference(reference: Any, call: str) -> None:
    if not callable(reference):
        raise BadInput(
            f"The reference must be a function or a module, not {type(reference).__name__}. The tolerance comes from "
            f"running it, so pass it and its arguments in place of its result: {call}."
        )
    _vet_class("reference", reference)


def _vet_class(role: str, called: Any) -> None:
    for base, remedy in ((torch.nn.Module, "an instance"), (torch.autograd.Function, "its `apply`")):
        if isinstance(called, type) and issubclass(called, base):
            raise BadInput(f"The {role} is the class {called.__name__}. Pass {remedy}.")


@contextmanager
def explained(args: tuple[Any, ...], keywords: Collection[str], options: Collection[str]) -> Iterator[None]:
    """A reference that does not take its arguments was more likely called amiss than written so."""
    try:
        yield
    except BadInput as error:
        said = str(error)
        advice = _advice(args, {name for name in keywords if name in said}, options) if "TypeError" in said else ""
        raise BadInput(f"{said}. {advice}" if advice else said) from None


def _advice(args: tuple[Any, ...], refused: set[str], options: Collection[str]) -> str:
    if left := sorted(refused & TORCHS):
        return f"Every keyword goes to the reference, and kernvet needs no {' or '.join(left)}: leave it out."
    if ours := sorted(refused & set(options)):
        return f"Every keyword goes to the reference. kernvet's own come first: kv.using({ours[0]}=...)."
    if not args or (len(args) == 1 and isinstance(args[0], tuple | list)):
        return "Its arguments follow it, one by one."
    return ""
