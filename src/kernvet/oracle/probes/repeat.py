"""The first draw again, and after a call at other sizes on the same model."""

from kernvet.core.case import AFTER, Case, spell_sizes
from kernvet.oracle.cases import Cases
from kernvet.oracle.probes.sizes import odd_below
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.staged import Staged, Unusable

MOST_AXES = 3


def plan(cases: Cases, probe: str) -> Plan:
    sizing = cases.sizing
    axes = [] if cases.reference.stateful else [axis for axis in sizing.axes if axis.live][:MOST_AXES]
    smaller = [axis.at(odd_below(axis)) for axis in axes]
    larger = [axis.at(axis.given + axis.step * max(1, axis.given // (4 * axis.step))) for axis in axes]
    options = (sizes for sizes in (*smaller, *larger) if sizing.changes(sizes) and sizing.accepted(sizes))
    return Plan([AFTER + spell_sizes(sizes) for sizes in options])


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    if not case.name.startswith(AFTER):
        return Staged("the same call again and again", cases.own)
    other = cases.resized(Case(case.probe, case.name.removeprefix(AFTER)))
    before = other.draws(1)
    cases.reference.source.activate()
    try:  # a model that reads the constant itself was built for the given value
        for _, model, inputs in cases.own.runner.steps(before):
            inputs.call(model)
    except Exception:
        raise Unusable("the reference does not accept it") from None
    return Staged(f"an earlier call at {case.name.removeprefix(AFTER).replace(',', ', ')}", cases.own, before=before)
