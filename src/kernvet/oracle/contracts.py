"""Holds a problem's declared contracts to the calls of one case."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from kernvet.contracts.declared import Agreement, Misfit, Subject, Terms, terms_of, within
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.problems.steps import Step, label, numbered
from kernvet.process import blame
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, CallArguments, Outputs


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


def agreement(runner: Runner, own: Outputs) -> Agreement:
    """Raises Misfit."""
    reference, terms = runner.reference, list[Terms]()
    parts = (part for step, call in enumerate(runner.calls) for part in contracted(reference, runner.root(step), call))
    for root, declared, call in parts:
        fresh = partial(_fresh, call, reference.device)
        subject = Subject(root, within(root, own.kinds), within(root, own.tensors), fresh, reference.problem.seed)
        terms += terms_of(declared, subject)
    return Agreement([*terms, *_of_arguments(runner, own), *_of_gradients(runner, own)])


def _of_arguments(runner: Runner, own: Outputs) -> Iterator[Terms]:
    """An output that is a written argument itself has that one's contract, unless outputs have their own."""
    reference = runner.reference
    for call, effects, back in zip(runner.calls, runner.effects, runner.handed_back, strict=True):
        for key, name in effects.items():
            paths = [path for path in back if back[path] == name and reference.contracts is None]
            for path in filter(own.tensors.__contains__, (name, *paths)):
                fresh, kinds = partial(_fresh, call, reference.device), {path: own.kinds[path]}
                subject = Subject(path, kinds, {path: own.tensors[path]}, fresh, reference.problem.seed)
                yield from terms_of(reference.promise(key).contract, subject)


def _of_gradients(runner: Runner, own: Outputs) -> Iterator[Terms]:
    """An argument that has no gradient in this case, such as an optional one, needs no contract."""
    reference = runner.reference
    fresh = partial(_fresh, runner.calls[0], reference.device)
    for name, declared in reference.source.gradient_contracts().items():
        if name not in reference.arguments:
            raise Misfit(f"gradients= names {name!r}, and the reference takes {', '.join(reference.arguments)}")
        path = f"gradient of {name}"
        if tensors := within(path, own.tensors):
            yield from terms_of(
                declared, Subject(path, within(path, own.kinds), tensors, fresh, reference.problem.seed)
            )


def _fresh(call: Arguments, device: str) -> CallArguments:
    return Arguments(call.frame, duplicate({name: t.detach() for name, t in call.tensors.items()}, device)).build()


def complaint(misfit: Misfit, reference: Reference) -> str:
    path = os.path.abspath(reference.problem.path)
    cause = f" {blame.summary(misfit.__cause__, path)}" if misfit.__cause__ else ""
    return f"{reference.source.about_contracts()} {misfit}{cause}."
