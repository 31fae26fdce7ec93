"""What the result of a call says beyond a check's: its names, and what only the caller's own objects can tell."""

import functools
from dataclasses import replace
from typing import Any

from torch import nn

from kernvet.core.case import FIRST
from kernvet.core.result import Code, Result, Unchecked
from kernvet.core.words import listed
from kernvet.problems.callables import can_be_reweighted, differing_weights, module_of
from kernvet.problems.calls import Call

NOT_TWINS = "only two modules with the same tensors, under the same names, can both be given other weights"


def name_of(called: Any) -> str:
    if isinstance(called, functools.partial):
        return name_of(called.func)
    return (
        type(called).__name__ if isinstance(called, nn.Module) else getattr(called, "__name__", type(called).__name__)
    )


def of_a_call(result: Result, call: Call, kernel: str) -> Result:
    reference, differing = name_of(call.reference), differing_weights(call.kernel, call.reference)
    hint = f"the two modules have different values in {listed(differing)}"
    findings = (replace(f, hint=hint) if differing and f.case == FIRST.id else f for f in result.findings)
    named = replace(result, id=f"{reference}::{kernel}", problem=reference, candidate=kernel, of_call=True)
    result = replace(named, findings=tuple(findings))
    unset = next((p for p in result.probes if (p.probe, p.code) == ("weights", Code.INAPPLICABLE)), None)
    if unset is None or module_of(call.reference) is None or can_be_reweighted(call.kernel, call.reference):
        return result
    probes = tuple(replace(p, summary=NOT_TWINS, code=Code.WEIGHTS) if p is unset else p for p in result.probes)
    gap = Unchecked(Code.WEIGHTS, f"weights: {NOT_TWINS}", "weights")
    return replace(result, probes=probes, unchecked=(*result.unchecked, gap))


def on_variation(call: Call) -> tuple[str, ...]:
    """Notes on the arguments that were not drawn afresh."""
    variation = call.variation
    if variation.fixed:
        return (f"no argument was given other values or sizes: {variation.fixed}",)
    kept = [
        spelled
        for name, spelled in call.names().items()
        if name not in (*variation.laws, *variation.blank, *call.promises)
    ]
    return (
        (f"{listed(kept)} got no fresh draws: the given values do not look like any. kv.Free says that any will do",)
        if kept
        else ()
    )
