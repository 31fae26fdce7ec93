"""The backward pass: on the first draw, and with other weights, sizes and strides."""

from kernvet.oracle import layouts
from kernvet.oracle.backward import Backward
from kernvet.oracle.cases import Cases, Variant
from kernvet.oracle.makers import sizes, weights
from kernvet.oracle.staged import Staged, Unusable
from kernvet.problems.suite import Case
from kernvet.runtime.channel import Message


def plan(cases: Cases, probe: str) -> Message:
    return {"names": sizes.for_gradients(cases.sizing)}


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    changed = weights.randomised(cases, case, variant)
    runner = Backward(cases.reference, cases.reference.draw(0), changed, variant.fed, variant.demanded)
    try:
        found = runner.found
    except RuntimeError:
        raise Unusable("the reference's backward raises") from None
    if not found:
        raise Unusable("the reference has no gradient")
    if case.name == "strided":
        runner.upstream = {path: layouts.scattered(given) for path, given in runner.upstream.items()}
    label = weights.LABEL if changed else sizes.label(case) if case.sizes else "the problem's own inputs"
    return cases.vetted(
        case, [("an upstream gradient that is not contiguous" if case.name == "strided" else label, runner)]
    )
