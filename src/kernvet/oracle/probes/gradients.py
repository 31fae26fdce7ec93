"""The backward pass: on the first draw, and with other weights, sizes and strides."""

from collections.abc import Iterator

from kernvet.core.case import Case
from kernvet.oracle.backward import NO_GRADIENT, Backward
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made
from kernvet.oracle.probes import layout, sizes, weights
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.staged import Staged, Unusable

LABELS = {"own": "the problem's own inputs", "strided": "an upstream gradient that is not contiguous"}


def plan(cases: Cases, probe: str) -> Plan:
    """With a `reason` if the problem wants gradients that its own reference cannot give."""
    try:
        if cases.reference.marked:
            next(options(cases, Case(probe, "own"), Variant()))
    except Unusable as unusable:
        return Plan([], reason=str(unusable))
    return Plan(sizes.for_gradients(cases.sizing))


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    found = options(cases, case, variant)
    if case.name != "own":
        return cases.vetted(case, found)
    label, runner = next(found)  # judged as a draw is, even where torch's own backward is the less accurate
    return Staged(label, Made(case, runner, cases.grounds))


def options(cases: Cases, case: Case, variant: Variant) -> Iterator[tuple[str, Backward]]:
    changed = weights.randomised(cases, variant.randomised)
    label = weights.LABEL if changed else sizes.label(case) if case.sizes else LABELS.get(case.name, "")
    draws = cases.values.options("values", "signed", 1) if case.name == "signed" else [(label, cases.draws(0))]
    for label, calls in draws:
        runner = Backward(cases.reference, calls[0], changed, variant.fed, variant.demanded)
        try:
            found = runner.found
        except RuntimeError:
            raise Unusable("the reference's backward raises") from None
        if not (found or cases.reference.marked):  # a reference for inference may run under `no_grad`
            raise Unusable(NO_GRADIENT)
        if case.name == "strided":
            runner.upstream = {path: layout.scattered(given) for path, given in runner.upstream.items()}
        yield label, runner
