"""The steps of an audit that the judge can ask for, each on the problem at one size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kernvet.contracts import diagnosis
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.result import BadInput
from kernvet.numerics.envelope import Truth
from kernvet.numerics.formats import as_real, finite_part
from kernvet.oracle.audit import remedies
from kernvet.oracle.audit import shortcut as requests
from kernvet.oracle.audit import shortcuts as listing
from kernvet.oracle.audit.harness import Harness, chosen, plain_draw
from kernvet.oracle.audit.shortcut import Rule, Shortcut
from kernvet.oracle.audit.shortcuts import ROOT, Call, Player, Raised, key_of, number_of, with_input
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made, Unfit
from kernvet.oracle.runner import Runner
from kernvet.oracle.store import Store
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.trees import Outputs

FAILED = Comparison(Standing.OUTSIDE, math.inf)
FAR = 64  # times its size, either way: enough to leave the flat side of a ReLU or a clamp
ROUNDING_SHARE = 1e-4  # of the reference's own error; float64 has 2e-9 of float32's
FLOAT64_NOISE = 1e-11  # relative, where the reference's own error is no more than that


# Judges a shortcut on one of `check`'s cases, as it would judge a candidate.


def answers(made: Made) -> list[Call]:
    runner, own, found = made.runner, made.own.tensors, []
    for step, call in enumerate(runner.calls):
        root = runner.root(step)
        returned = {ROOT + name.removeprefix(root): tensor for name, tensor in own.items() if name.startswith(root)}
        found.append(Call(returned, call.tensors | {key: own[name] for key, name in runner.effects[step].items()}))
    return found


def judged(player: Player, shortcut: Shortcut, made: Made) -> Comparison:
    try:
        actual = _outputs(made, list(player.play(shortcut, made.runner, answers(made))))
        with diagnosis.spared():
            return FAILED if actual is None else made.judge(actual, None, None, diagnose=False)
    except (Raised, BadInput, Unfit):  # a contract of the user's need not expect an output that we made up
        return FAILED


def _outputs(made: Made, calls: Sequence[Call]) -> Outputs | None:
    """None if a shape differs. A shortcut keeps no state, which `check` allows."""
    runner, own, tensors = made.runner, made.own, dict[str, Tensor]()
    for step, call in enumerate(calls):
        tensors |= {runner.root(step) + name.removeprefix(ROOT): tensor for name, tensor in call.returned.items()}
        tensors |= {name: call.inputs[key].detach() for key, name in runner.effects[step].items()}
    needed = (name for name in own.tensors if name not in runner.optional)
    if not all(name in tensors and tensors[name].shape == own.tensors[name].shape for name in needed):
        return None
    return Outputs(tensors, {name: kind for name, kind in own.kinds.items() if name not in runner.optional})


# Tells an input or a parameter that the formula cancels from one that these values only hide.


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


def _harness(cases: Cases, rule: Rule) -> Harness:
    return Harness(cases.reference, rule, partial(plain_draw, cases.reference), {})


class Auditor:
    """The oracle's handlers for an audit."""

    store: Store

    def choose_scale(self, request: requests.ChooseScale) -> requests.Scale:
        return chosen(self.store.budget(request.problem))

    def list_shortcuts(self, request: requests.ListShortcuts) -> requests.Offer:
        return listing.listed(self.store.cases(request.problem))

    def play(self, request: requests.Play) -> Sequence[requests.Score]:
        return list(map(_harness(self.store.cases(request.problem), request.rule).score, request.shortcuts))

    def put(self, request: requests.Put) -> tuple[str, Sequence[Comparison]]:
        cases, staged = self.store.cases(request.ref.problem), self.store.staged(request.ref)
        player = Player(cases.reference, cases.reference.draw(0), answers(cases.own)[0].returned)
        return staged.label, [judged(player, each, staged.made) for each in request.shortcuts]

    def find_effects(self, request: requests.FindEffects) -> Sequence[bool]:
        return [has_effect(each, self.store.staged(request.ref).made) for each in request.shortcuts]

    def try_remedies(self, request: requests.TryRemedies) -> Sequence[tuple[str, Sequence[str]]]:
        return remedies.tested(self.store.cases(request.problem), request.rule, request.groups)

    def find_loss(self, request: requests.FindLoss) -> str:
        return remedies.where_lost(_harness(self.store.cases(request.problem), replace(request.rule, draws=2)))
