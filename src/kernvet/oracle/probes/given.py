"""The problem's own draws. The probes of interpreted kernels all start with the first."""

from kernvet.core.case import PARTS, Case
from kernvet.oracle.cases import Cases
from kernvet.oracle.parts import Parts
from kernvet.oracle.requests import Variant
from kernvet.oracle.staged import Staged


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    if case.probe == "autotune":  # trial launches write to the first call's outputs, and none come before the second
        return Staged("two draws of the problem's own inputs", cases.two_draws)
    if case.by_parts:
        return Parts.of(cases, int(case.name.removeprefix(PARTS)))
    number = int(case.name) if case.probe == "given" else 0
    return Staged(f"draw {number + 1} of the problem's own inputs", cases.given(number))
