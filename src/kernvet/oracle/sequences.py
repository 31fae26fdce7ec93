"""The steps of a call, and their contracts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kernvet.contracts.declared.terms import Misfit
from kernvet.oracle.reference import Reference
from kernvet.problems.steps import Step, label, numbered
from kernvet.runtime.trees import Arguments


def steps_of(call: Arguments) -> list[tuple[int, Step]]:
    args, kwargs = call.build()
    return numbered(*args, **kwargs)


def only(call: Arguments, numbers: list[int]) -> Arguments:
    """Every tensor keeps its name."""
    return replace(call, frame=Arguments.of(call.build()[0], {"only": numbers}).frame)


def contracted(reference: Reference, root: str, call: Arguments) -> Iterator[tuple[str, Any, Arguments]]:
    """The outputs of a call that have contracts of their own, each with those and its arguments. Raises Misfit."""
    if not reference.stepped or reference.contracts is None:
        yield root, reference.contracts, call
        return
    assert isinstance(reference.contracts, Mapping)
    if unknown := [name for name in reference.contracts if not reference.has_method(name)]:
        raise Misfit(f"outputs= names {unknown[0]!r}, and the reference has no such method")
    for number, step in steps_of(call):
        path = f"{root}[{label(number, step.method)!r}]"
        yield path, reference.contracts.get(step.method), Arguments.of(step.args, step.kwargs)
