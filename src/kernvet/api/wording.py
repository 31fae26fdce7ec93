"""A result of `check`'s pipeline, in the words of a call: options for flags, and no command to paste."""

import functools
import re
from dataclasses import replace
from typing import Any

from torch import nn

from kernvet.core.result import ProbeSummary, Result
from kernvet.core.words import listed
from kernvet.judge.opening import TOO_LARGE
from kernvet.probes import OF_FILES
from kernvet.probes.weights import NONE_CONSTANT
from kernvet.problems.calls.call import Call
from kernvet.problems.calls.models import can_be_reweighted, differing_weights, module_of

OPTIONS = {
    r"--precision (\w+)": r'precision="\1"',
    r"--(backward|graph|nonfinite|deterministic)\b": r"\1=True",
    r"^--(skip|probe)$": r"left out by the options",
    r"--allow\b": "allow=",
    r"--mode (train|eval)\b": r".\1()",
    r"--target\b": "kernvet check --target",
    f"{TOO_LARGE}.*": "the call is too large for an envelope here",
    r"in a fresh process": "with a newly built model",
}
NOT_TWINS = "only two modules with the same tensors, under the same names, can both be given other weights"


def name_of(called: Any) -> str:
    if isinstance(called, functools.partial):
        return name_of(called.func)
    return (
        type(called).__name__ if isinstance(called, nn.Module) else getattr(called, "__name__", type(called).__name__)
    )


def reworded(text: str) -> str:
    for flag, option in OPTIONS.items():
        text = re.sub(flag, option, text)
    return text


def of_a_call(result: Result, call: Call, kernel: str) -> Result:
    reference, replay = name_of(call.reference), f"make the same call again, with seed={result.seed}"
    differing = differing_weights(call.kernel, call.reference)
    hint = f"the two modules have different values in {listed(differing)}" if differing else None
    findings = (
        replace(
            found,
            message=reworded(found.message),
            hint=(hint if found.case == "given/0" else None) or (found.hint and reworded(found.hint)),
            replay=replay,
        )
        for found in result.findings
    )
    return replace(
        result,
        id=f"{reference}::{kernel}",
        problem=reference,
        candidate=kernel,
        reason=result.reason and reworded(result.reason),
        findings=tuple(findings),
        notes=tuple(map(reworded, result.notes)),
        probes=tuple(_summary(probe, call) for probe in result.probes if probe.probe not in OF_FILES),
    )


def _summary(probe: ProbeSummary, call: Call) -> ProbeSummary:
    unset = probe.summary == NONE_CONSTANT
    if unset and module_of(call.reference) is not None and not can_be_reweighted(call.kernel, call.reference):
        return replace(probe, summary=NOT_TWINS)
    return replace(probe, summary=reworded(probe.summary))


def on_variation(call: Call) -> tuple[str, ...]:
    """Notes on the arguments that kept the caller's values in every case."""
    variation = call.variation
    if variation.fixed:
        return (f"no argument was given other values or sizes: {variation.fixed}",)
    kept = [spelled for name, spelled in call.names().items() if name not in variation.laws]
    return (f"{listed(kept)} kept the given values, which do not look like independent draws",) if kept else ()
