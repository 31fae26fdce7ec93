"""Holds a problem's declared contracts to the calls of one case."""

import os
from functools import partial

from kernvet.contracts.declared.agreement import Agreement
from kernvet.contracts.declared.matching import terms_of, within
from kernvet.contracts.declared.terms import Misfit, Subject, Terms
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.problems.files import CallArguments
from kernvet.runtime import blame
from kernvet.runtime.parcels import duplicate
from kernvet.runtime.trees import Arguments, Outputs


def agreement(runner: Runner, own: Outputs) -> Agreement:
    """Raises Misfit."""
    reference, terms = runner.reference, list[Terms]()
    for step, call in enumerate(runner.calls):
        root, fresh = runner.root(step), partial(_fresh, call, reference.device)
        subject = Subject(root, within(root, own.kinds), within(root, own.tensors), fresh, reference.problem.seed)
        terms += terms_of(reference.contracts, subject)
    return Agreement(terms)


def _fresh(call: Arguments, device: str) -> CallArguments:
    return Arguments(call.frame, duplicate({name: t.detach() for name, t in call.tensors.items()}, device)).build()


def complaint(misfit: Misfit, reference: Reference) -> str:
    path = os.path.abspath(reference.problem.path)
    cause = f" {blame.summary(misfit.__cause__, path)}" if misfit.__cause__ else ""
    return f"{reference.file.contracts_line}: {misfit}{cause}."
