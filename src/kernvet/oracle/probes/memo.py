"""The first draw, and the same with one element changed."""

import random

from torch import Tensor

from kernvet.core.case import Case
from kernvet.numerics.formats import as_real
from kernvet.oracle.cases import Cases
from kernvet.oracle.inputs.values import with_values
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.tensors.state import derive
from kernvet.tensors.transport import same_bytes

PLACES = 16  # among which the largest change is taken; they are odd, since a sampled key steps by a round number


def plan(cases: Cases, probe: str) -> Plan:
    if cases.reference.stateful:
        return Plan([], reason="the reference keeps state")
    names = ["late"] * bool(_largest(cases)) + ["fixed"] * bool(_altered(cases))
    return Plan(names and ["first", *names], reason="no input is free to take other values")


def _altered(cases: Cases) -> dict[str, Tensor]:
    """In each input that every draw shares, one late element takes its neighbour's value: a range or an order holds."""
    first, other = (cases.reference.draw(number).tensors for number in (0, 1))
    found = {}
    for key, tensor in (entry for entry in first.items() if entry[0] not in cases.values.fixed):
        if key in other and (tensor.itemsize > 1 or not tensor.is_floating_point()) and same_bytes(tensor, other[key]):
            values = tensor.detach().flatten().clone()
            if len(steps := (values[1:] != values[:-1]).nonzero()):
                at = int(steps[len(steps) * 2 // 3])
                values[at] = values[at + 1].clone()
                found[key] = values.view(tensor.shape)
    return found


def _largest(cases: Cases) -> str | None:
    first, other = (cases.reference.draw(number).tensors for number in (0, 1))
    free = [key for key in cases.values.resamplable if key in other and first[key].shape == other[key].shape]
    return max((key for key in free if first[key].numel() > 4), key=lambda key: first[key].numel(), default=None)


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    if case.name == "first":
        return Staged("the first draw", cases.own)
    if case.name == "fixed":
        altered = with_values(cases.reference.draw(0), found := _altered(cases))
        label = f"one element of {cases.values.spell(list(found))} changed, which every draw shares"
        return cases.vetted(case, [(label, Runner(cases.reference, [altered], {}))])
    if (key := _largest(cases)) is None:
        raise Unusable("it does not apply to this problem")
    drawn = cases.reference.draw(0)
    values = drawn.tensors[key].detach().flatten().clone()
    other = cases.reference.draw(1).tensors[key].detach().flatten()
    dice, count = random.Random(derive(cases.reference.problem.seed, case.id)), len(values)
    places = [dice.randrange(count // 2, count - 2) | 1 for _ in range(PLACES)]
    at = max(places, key=lambda at: float((as_real(values[at]).double() - as_real(other[at]).double()).abs().sum()))
    values[at] = other[at]
    nudged = with_values(drawn, {key: values.view(drawn.tensors[key].shape)})
    label = f"one element of {cases.values.spell([key])} changed"
    return cases.vetted(case, [(label, Runner(cases.reference, [nudged], {}))])
