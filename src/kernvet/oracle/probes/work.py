"""The calls that are traced: new values, the same again, other new values, and then the first draw, which is judged."""

import secrets

import torch

from kernvet.backends.tracer import Tracer
from kernvet.core.case import Case
from kernvet.oracle.cases import Cases
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.staged import Staged


def plan(cases: Cases, probe: str) -> Plan:
    """With the reference's own work, counted as the candidate's will be."""
    tracer, runner = Tracer(), cases.own.runner
    for _, model, inputs in runner.steps(runner.calls):
        args, kwargs = inputs.build()
        with torch.no_grad(), tracer.call(inputs.tensors.values()):
            returned = model(*args, **kwargs)
    return Plan(["own"], reference=tracer.account(returned))


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    """The new values are secret, or a cache in a file would know them from an earlier run."""
    first, second = (cases.reference.draw(2**32 + secrets.randbits(32)) for _ in range(2))
    return Staged(
        "the first draw, traced", cases.own, before=[] if cases.reference.stateful else [first, first, second]
    )
