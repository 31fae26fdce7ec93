"""Holds a problem's declared contracts to the calls of one case."""

import os
from collections.abc import Iterator
from functools import partial

from kernvet.contracts.declared.agreement import Agreement
from kernvet.contracts.declared.matching import terms_of, within
from kernvet.contracts.declared.terms import Misfit, Subject, Terms
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.oracle.sequences import contracted
from kernvet.problems.files import CallArguments
from kernvet.runtime import blame
from kernvet.runtime.parcels import duplicate
from kernvet.runtime.trees import Arguments, Outputs


def agreement(runner: Runner, own: Outputs) -> Agreement:
    """Raises Misfit."""
    reference, terms = runner.reference, list[Terms]()
    parts = (part for step, call in enumerate(runner.calls) for part in contracted(reference, runner.root(step), call))
    for root, declared, call in parts:
        fresh = partial(_fresh, call, reference.device)
        subject = Subject(root, within(root, own.kinds), within(root, own.tensors), fresh, reference.problem.seed)
        terms += terms_of(declared, subject)
    return Agreement([*terms, *_of_gradients(runner, own)])


def _of_gradients(runner: Runner, own: Outputs) -> Iterator[Terms]:
    """An argument that has no gradient in this case, such as an optional one, needs no contract."""
    reference = runner.reference
    fresh = partial(_fresh, runner.calls[0], reference.device)
    for name, declared in reference.file.gradient_contracts().items():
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
    return f"{reference.file.contracts_line}: {misfit}{cause}."
