"""Tells an input or a parameter that the formula cancels from one that these values only hide."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from kernvet.numerics.envelope import Truth
from kernvet.numerics.formats import as_real, finite_part
from kernvet.oracle.audit.playing import ROOT, key_of, number_of, with_input
from kernvet.oracle.audit.shortcut import Shortcut
from kernvet.oracle.made import Made
from kernvet.oracle.runner import Runner
from kernvet.runtime.seeding import derive, seed_all

FAR = 64  # times its size, either way: enough to leave the flat side of a ReLU or a clamp
ROUNDING_SHARE = 1e-4  # of the reference's own error; float64 has 2e-9 of float32's
FLOAT64_NOISE = 1e-11  # relative, where the reference's own error is no more than that


def has_effect(shortcut: Shortcut, made: Made) -> bool:
    """Whether the exact output moves when the subject does. What cannot be tried is taken to have an effect."""
    with suppress(Exception):
        others = (Truth(made.agreement.following(runner)) for runner in _moved(shortcut, made.runner))
        return any(made.truth.opaque or _differs(made.truth, other) for other in others)
    return True


def _moved(shortcut: Shortcut, runner: Runner) -> Iterator[Runner]:
    reference, name = runner.reference, shortcut.subject
    for sign in (1, -1):
        seed_all(derive(reference.problem.seed, "effect"))
        if shortcut.kind == "parameter":
            number = number_of(reference, name)
            yield Runner(reference, runner.calls, {**runner.weights, number: _far(reference.weights[number], sign)})
        else:
            key = key_of(reference, name)
            value = float(sign * FAR) if key is None else _far(runner.calls[0].tensors[key].detach(), sign)
            yield Runner(reference, [with_input(reference, call, name, value) for call in runner.calls], runner.weights)


def _far(tensor: Tensor, sign: int) -> Tensor:
    size = max(1.0, float(finite_part(as_real(tensor)).abs().max()))
    offsets = sign * FAR * size * (torch.rand(tensor.shape, device="cpu") / 2 + 1 / 2).to(tensor.device)
    return ~tensor if tensor.dtype == torch.bool else (tensor + offsets).to(tensor.dtype)


def _differs(truth: Truth, other: Truth) -> bool:
    for name, exact in truth.exact.items():
        if exact.numel() and name.startswith((ROOT, "input ")):
            error, size = (float(finite_part(t).abs().max()) for t in (as_real(truth.own[name]) - exact, exact))
            room = max(ROUNDING_SHARE * error, FLOAT64_NOISE * size)
            if not torch.allclose(other.exact[name], exact, atol=room, rtol=0.0, equal_nan=True):
                return True
    return False
