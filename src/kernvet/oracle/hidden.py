"""Finds the parameters that the reference's output hides in its rounding, and enlarges them until it shows them."""

import math
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.contracts.close import MAX_Z
from kernvet.contracts.compare import GLANCING_RUNS
from kernvet.core.case import Case
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import as_real, finite_part
from kernvet.oracle.cases import Cases
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Unusable
from kernvet.tensors.state import derive
from kernvet.tensors.trees import differentiable

ENLARGED = Case("weights", "enlarged")
STEPS = (2, 4, 16, 64)  # by which what is still hidden grows. Gains multiply along a network, so the first are small
TRUSTED = 8  # times its size, beyond which the gradient of a parameter that cancels is rounding, and may be large
SHOWS = 2 * MAX_Z  # sigmas: beyond what any case excuses
MOST_RUNS, RUN_ELEMENTS = 16, 2**23  # a look tries so many parameters one by one, and builds so many weights for that

Weights = Mapping[int, Tensor]


@dataclass(frozen=True)
class Enlargement:
    factors: Mapping[int, float]  # for the parameters that then show
    hidden: Collection[int] = ()  # those that never did


def enlarged(cases: Cases, weights: Weights, factors: Mapping[int, float]) -> dict[int, Tensor]:
    """Each is so many times as far from the value that a kernel could leave out."""
    found = dict(weights)
    for number, factor in factors.items():
        value, neutral = weights.get(number, cases.reference.weights[number]), _neutral(cases, number)
        found[number] = neutral + (value - neutral) * factor
    return found


def _neutral(cases: Cases, number: int) -> float:
    return cases.reference.built.inventory.weights[number].constant or 0.0


def find(cases: Cases, weights: Weights) -> Enlargement:
    """Starting from these weights. One that never shows keeps its value: it may cancel, at a cost in accuracy."""
    inventory = enumerate(cases.reference.built.inventory.weights)
    parameters = [
        n for n, w in inventory if w.kept and w.floating and w.role == "parameter" and (w.random or n in weights)
    ]
    first = hidden = parameters and _hidden(cases, weights, cases.own.envelope(None).bands(GLANCING_RUNS), parameters)
    factors, best = dict.fromkeys(first, 1.0), Enlargement({}, first)
    with suppress(Unusable):
        for step in STEPS:
            if not hidden:
                break
            factors |= {number: factors[number] * step for number in hidden}
            hidden = _look(cases, weights, factors, first)
            shown = {number: factor for number, factor in factors.items() if number not in hidden}
            if len(hidden) < len(best.hidden):
                left = _look(cases, weights, shown, first) if hidden else hidden
                best = Enlargement(shown, left) if len(left) < len(best.hidden) else best
    return best


def _look(cases: Cases, weights: Weights, factors: Mapping[int, float], among: list[int]) -> list[int]:
    runner = Runner(cases.reference, cases.draws(0), enlarged(cases, weights, factors))
    envelope = cases.vetted(ENLARGED, [("", runner)]).made.envelope(None)
    return _hidden(
        cases, runner.weights, envelope.bands(GLANCING_RUNS), among, [n for n in factors if factors[n] > TRUSTED]
    )


def _hidden(
    cases: Cases, weights: Weights, bands: Mapping[str, Band], among: list[int], huge: Collection[int] = ()
) -> list[int]:
    """Those that could be left out unseen. One backward pass clears most, and the others get a run each."""
    runner = Runner(cases.reference, cases.draws(0), weights)
    effects = _effects(cases, runner, bands, among)
    hidden = [number for number in among if number in huge or not effects.get(number, 0.0) > SHOWS]
    runs = min(MOST_RUNS, RUN_ELEMENTS // sum(tensor.numel() for tensor in cases.reference.weights))
    tried = sorted(hidden, key=lambda number: -effects.get(number, 0.0) or -math.inf)[:runs]
    usual = runner(nullcontext()) if tried else {}
    return [number for number in hidden if number not in tried or not _shows(cases, runner, usual, bands, number)]


def _effects(cases: Cases, runner: Runner, bands: Mapping[str, Band], among: list[int]) -> dict[int, float]:
    """To first order, by how many sigmas a typical element of the output moves with each."""
    step, model, inputs = next(runner.steps(runner.calls))
    held = dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
    named = {number: held.get(cases.reference.built.inventory.weights[number].name) for number in among}
    roots = {number: root for number, root in named.items() if root is not None and root.requires_grad}
    generator = torch.Generator().manual_seed(derive(cases.reference.problem.seed, "hidden"))
    with suppress(RuntimeError), torch.enable_grad():
        args, kwargs = inputs.build()
        ends = {n: t for n, t in differentiable(model(*args, **kwargs), runner.root(step)).items() if n in bands}
        sigmas = {name: _sigma(bands[name]) for name in ends}
        if (
            not (least := min((float(sigma.min()) for sigma in sigmas.values() if sigma.numel()), default=0.0))
            or not roots
        ):
            return {}
        signs = {n: torch.randn(s.shape, generator=generator, device="cpu").to(s) for n, s in sigmas.items()}
        # In units of the least sigma, so that no gradient overflows.
        total = sum((as_real(ends[n]) * (signs[n] * least / s)).sum() for n, s in sigmas.items())
        found = torch.autograd.grad(total, list(roots.values()), allow_unused=True)  # type: ignore[arg-type]
        unit = least * math.sqrt(sum(sigma.numel() for sigma in sigmas.values()))
        return {
            number: float(finite_part(gradient.to_dense().double() * (root.detach() - _neutral(cases, number))).norm())
            / unit
            for (number, root), gradient in zip(roots.items(), found, strict=True)
            if gradient is not None
        }
    return {}


def _sigma(band: Band) -> Tensor:
    """At least the typical one: an element that happens to be zero is not exact under other weights."""
    sigma = finite_part(band.sigma)
    return sigma.clamp(min=float(sigma.mean())) if sigma.numel() else sigma


def _shows(cases: Cases, runner: Runner, usual: Mapping[str, Tensor], bands: Mapping[str, Band], number: int) -> bool:
    """A reference that cannot do without it shows it too."""
    without = enlarged(cases, runner.weights, {number: 0.0})
    try:
        found = Runner(cases.reference, runner.calls, without)(nullcontext())
    except (RuntimeError, ValueError, IndexError):
        return True
    for name in usual.keys() & bands.keys():
        if name not in found or not found[name].shape == usual[name].shape == bands[name].own.shape:
            return True
        first, second = as_real(usual[name]), as_real(found[name])
        if (((first - second).abs() > SHOWS * _sigma(bands[name])) | (first.isfinite() ^ second.isfinite())).any():
            return True
    return False
