"""Other numbers in the problem's own draws: for the probes `values`, `ties` and `nonfinite`."""

from kernvet.contracts.compare import ALL_RUNS, FIRST_RUNS
from kernvet.core.case import Case
from kernvet.numerics.families import FAMILIES, Family
from kernvet.numerics.formats import is_inexact
from kernvet.oracle.cases import Cases
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged

EXTREMES = {"amax", "amin", "aminmax", "_unique2", "unique_dim", "unique_consecutive", "mode"}
# Their indices cannot be traced to scores, so any order among ties but torch's own would fail.
UNTRACED = {
    "max_pool2d_with_indices",
    "max_pool3d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "cummax",
    "cummin",
}


def plan(cases: Cases, probe: str) -> Plan:
    if probe == "ties" and (reason := _ties_mean_nothing(cases)):
        return Plan([], reason=reason)
    return Plan(cases.values.names(probe), reason="no input is free to take other values")


def _ties_mean_nothing(cases: Cases) -> str:
    ops = cases.values.watched.ops
    if ops & UNTRACED and not all(map(is_inexact, cases.own.own.tensors.values())):
        return "the reference returns indices whose ties cannot be judged"
    ranks = ops & (EXTREMES | UNTRACED) or any(FAMILIES.get(op) is Family.PICK for op in ops)
    return "" if ranks else "the reference ranks nothing"


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    options = cases.values.options(case.probe, case.name, cases.steps)
    runners = ((label, Runner(cases.reference, calls, {})) for label, calls in options)
    # 16-bit scores of -10,000 round in steps of 8, and a few noisy runs miss much of what that does to a softmax.
    runs = ALL_RUNS if case.name == "sunk-products" and cases.values.has_halves else FIRST_RUNS
    return cases.vetted(case, runners, finite=case.probe != "nonfinite", runs=runs)
