"""Conditions that the problem does not state and the reference handles: its first draw under each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import torch
from torch import OutOfMemoryError

from kernvet.contracts.close import dtype_name
from kernvet.core.case import Case
from kernvet.core.protocol import Form
from kernvet.core.result import BadInput
from kernvet.numerics.formats import as_real
from kernvet.oracle.cases import Cases
from kernvet.oracle.probes import gradients
from kernvet.oracle.reference import Reference
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.sizes.cost import init_of
from kernvet.oracle.staged import Staged, Unusable
from kernvet.tensors.trees import Arguments

MOST_ALONE = 3  # inputs that are given another dtype, one at a time
MOST_ARGUMENTS, MOST_TRIED = 4, 12  # each loads both files again
NEUTRAL = (-1, 0, 1)  # these, and flags, often turn a path off
HEEDED = 1e-2  # an output must move by this share, for an argument to be seen in 16 bits too
OTHER = {
    torch.float64: torch.float32,
    torch.float32: torch.bfloat16,  # which overflows nothing, unlike float16
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
}


def plan(cases: Cases, probe: str) -> Plan:
    """Those that the reference handles. The two that need a backward are for the judge to add."""
    names = []
    for name in _proposed(cases):
        with suppress(Unusable):
            _handled(cases, Case(probe, name))
            names.append(name)
    names += islice(_arguments(cases), MOST_ARGUMENTS)
    cases.reference.source.activate()
    return Plan(names)


def _arguments(cases: Cases) -> Iterator[str]:
    """Other values of the file's constants that are no size, and that the reference is handed and heeds."""
    reference, sizes = cases.reference, {name for axis in cases.sizing.axes for name in axis.names}
    config = {} if reference.problem.suite or reference.problem.workload or cases.random else reference.source.config
    free = [name for name in config if name in reference.source.given and name not in sizes]
    scalars = {name: config[name] for name in free if isinstance(config[name], int | float)}
    for name in sorted(scalars, key=lambda name: scalars[name] not in NEUTRAL)[:MOST_TRIED]:
        for value in _others(scalars[name]):
            if _heeds(cases, case := Case("limits", f"arguments:{name}={value}")):
                yield case.name
                break


def _others(value: float) -> Sequence[float]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [value / 2 or 0.5, 0.25]  # an epsilon shows only when it is large
    return {-1: [4, -2], 0: [1], 1: [2, 0]}.get(value, [value + 1, value - 1])


def _heeds(cases: Cases, case: Case) -> bool:
    usual = cases.reference
    try:
        other = cases.resized(case)
        theirs, ours = other.own.own.tensors, cases.own.own.tensors
    except OutOfMemoryError:
        raise
    except Exception:
        return False
    handed = init_of(other.reference.source), other.reference.draw(0).frame
    if other.random or handed == (init_of(usual.source), usual.draw(0).frame):
        return False
    alike = (n in theirs and t.shape == theirs[n].shape and _is_near(t, theirs[n]) for n, t in ours.items())
    return not all(alike) and other.given_not_finite <= 2 * cases.given_not_finite


def _is_near(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    return torch.allclose(as_real(ours), as_real(theirs), rtol=HEEDED, atol=0, equal_nan=True)


def _proposed(cases: Cases) -> Iterator[str]:
    reference = cases.reference
    floats = {key: tensor for key, tensor in reference.draw(0).tensors.items() if tensor.dtype in OTHER}
    weights = [weight for weight in reference.weights if weight.dtype in OTHER]
    if reference.has_modes:
        yield "train" if reference.problem.mode == "eval" else "eval"
    if not (floats or weights):
        yield "empty"
        return
    yield from ("autocast", "empty")
    usual = max(floats.values() or weights, key=torch.numel).dtype
    yield f"dtypes:{dtype_name(OTHER[usual])}"
    # Mixed precision narrows the large tensors, and keeps the small ones wide.
    narrows = OTHER[usual].itemsize < usual.itemsize
    keys = (
        sorted(floats, key=lambda key: floats[key].numel(), reverse=narrows) if len(floats) + len(weights) > 1 else []
    )
    yield from (f"dtypes:{dtype_name(OTHER[floats[key].dtype])}:{key}" for key in keys[:MOST_ALONE])


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    if case.limit == "autocast":
        return under(Staged("", cases.own), case)
    if case.limit == "arguments":
        label = ", ".join(f"{name}={value}" for name, value in case.constants.items())
        backward = (runner for _, runner in gradients.options(cases, case, variant))
        return cases.vetted(case, [(label, next(backward) if case.backward else cases.own.runner)])
    other, label, runner, form = _handled(cases, case)
    staged = Staged(label, other.own) if other.random else other.vetted(case, [(label, runner)])
    return replace(staged, form=form)


def under(usual: Staged, case: Case) -> Staged:
    """A case with the right answers of another: autocast only rounds more, and a second backward is as the first."""
    if case.limit == "second-backward":
        return Staged("a second backward through one graph", usual.made, twice=True)
    inputs = usual.calls[0].tensors.values()
    dtype = torch.float16 if any(tensor.dtype == torch.float16 for tensor in inputs) else torch.bfloat16
    return Staged(f"autocast to {dtype_name(dtype)}", usual.made, autocast=dtype)


def _handled(cases: Cases, case: Case) -> tuple[Cases, str, Runner, Form | None]:
    """The problem under the case's condition, and a call that it has survived. Raises Unusable."""
    if cases.reference.traits.fitted and case.limit in ("empty", "dtypes"):
        raise Unusable("the problem's output buffers would not follow")
    try:
        if case.limit == "autocast":
            under(Staged("", cases.own), case).under_autocast()
            return cases, "", cases.own.runner, None
        other, label, calls, form = _emptied(cases) if case.limit == "empty" else _changed(cases, case)
        runner = Runner(other.reference, calls, {})
        finite = all(t.isfinite().all() for t in runner(torch.no_grad()).values() if t.dtype in OTHER)
    except (OutOfMemoryError, Unusable):
        raise
    except Exception:
        raise Unusable("the reference raises") from None
    if not finite and not cases.given_not_finite:  # as the mean of an empty batch is not
        raise Unusable("the reference gives NaN or infinity")
    return other, label, runner, form


def _changed(cases: Cases, case: Case) -> tuple[Cases, str, list[Arguments], Form]:
    usual, (_, *words) = cases.reference, case.name.split(":")
    if case.limit in ("train", "eval"):
        form, inputs, label = Form(mode=case.limit), {}, f"{case.limit} mode"
    elif len(words) == 1:
        floats = (key for key, tensor in usual.draw(0).tensors.items() if tensor.dtype in OTHER)
        form, inputs, label = Form(dtype=words[0]), dict.fromkeys(floats, words[0]), f"all floats in {words[0]}"
    elif len(words) == 2 and words[1] in usual.input_names:
        form, inputs, label = Form(), {words[1]: words[0]}, f"{usual.input_names[words[1]]} alone in {words[0]}"
    else:
        raise BadInput(f"--case {case.id} is not a case. Copy the command from a finding.")
    problem = replace(usual.problem, mode=form.mode or usual.problem.mode)
    reference = Reference(problem, usual.device, usual.opener, resized=True, dtype=form.dtype, input_dtypes=inputs)
    other = Cases(reference, cases.device)
    return other, label, other.draws(0), form


def _emptied(cases: Cases) -> tuple[Cases, str, list[Arguments], None]:
    """The inputs that have a batch-like size as their first axis keep none of their items."""
    sizing, first = cases.sizing, cases.reference.draw(0)
    axis = next((axis for axis in sizing.axes if axis.leading), None)
    if axis is None or cases.reference.stepped:
        raise Unusable("the problem has no batch")
    values = (2 * axis.given, axis.given - axis.step, axis.step)
    moved = next(filter(None, (sizing.accepted(axis.at(n)) for n in values if 0 < n != axis.given)), None)
    pairs = zip(sizing.full.inputs, moved.inputs, strict=True) if moved else ()
    changed = {shape for shape, other in pairs if shape != other}
    batched = [key for key, tensor in first.tensors.items() if tensor.shape in changed and len(tensor) == axis.given]
    if not batched:
        raise Unusable("the problem has no batch")
    cases.reference.source.activate()
    tensors = {key: t[:0].clone() if key in batched else t for key, t in first.tensors.items()}
    return cases, f"{', '.join(axis.names)}=0", [Arguments(first.frame, tensors)], None
