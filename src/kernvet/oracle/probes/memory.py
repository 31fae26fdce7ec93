"""The first draw, after another call or with garbage where the reference does not look."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor

from kernvet.core.case import Case
from kernvet.numerics.formats import finite_part
from kernvet.oracle.cases import Cases
from kernvet.oracle.inputs.floats import Freedom
from kernvet.oracle.inputs.values import with_values
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.transport import same_bytes
from kernvet.tensors.trees import Arguments, differentiable, gradients, tracked

GARBAGE = 8.0  # times the input's largest value: beyond every real one, and no cause of overflow
UPSTREAMS = (1.0, 64.0)  # two draws, so that no gradient is zero by chance, or by underflow in float16
LABELS = {
    "poisoned": "NaN in every new tensor",
    "guarded": "garbage in every new tensor, and around the inputs",
    "unread": "garbage in the {} that the reference never reads",
    "unread-nan": "NaN in the {} that the reference never reads",
}


# Finds the parts of the inputs that the reference never reads, such as the slack of a paged cache.
#
# A zero gradient names the suspects. They count only if the reference returns the same bits with zeros, other values
# and garbage of either sign in them, which clears the losers of a maximum and the flat side of a ReLU or a clamp.


class Unread:
    def __init__(self, cases: Cases) -> None:
        self.cases, self.first = cases, cases.reference.draw(0)

    @cached_property
    def masks(self) -> dict[str, Tensor]:
        """Only of inputs whose elements are independent, and not where all draws agree: those values are promised."""
        cases, tensors = self.cases, self.first.tensors
        free = [key for key, freedom in cases.values.freedoms.items() if freedom >= Freedom.ZERO]
        free = [key for key in free if tensors[key].is_floating_point() and all(tensors[key].stride())]
        if cases.reference.stateful or not free:
            return {}
        try:
            masks = self._without_gradient(free)
        except RuntimeError:  # the reference has no backward
            return {}
        for key, mask in masks.items():
            other = cases.reference.draw(1).tensors.get(key)
            if other is not None and other.shape == mask.shape and not torch.equal(other, tensors[key]):
                mask &= (other != tensors[key]) | ((other != 0) & (other.abs() != 1))
        return {key: mask for key, mask in masks.items() if mask.any()}

    def _without_gradient(self, keys: list[str]) -> dict[str, Tensor]:
        runner = self.cases.own.runner
        masks = {key: torch.ones_like(self.first.tensors[key], dtype=torch.bool) for key in keys}
        for scale, (_, model, inputs) in zip(UPSTREAMS, runner.steps([self.first] * len(UPSTREAMS)), strict=True):
            with torch.enable_grad():
                tensors, roots = tracked(inputs.tensors, keys, runner.effects[0])
                args, kwargs = Arguments(inputs.frame, tensors).build()
                ends = differentiable([model(*args, **kwargs), [tensors[key] for key in runner.effects[0]]], "")
            found = gradients(ends, {path: scale * torch.randn_like(end) for path, end in ends.items()}, roots)
            masks = {k: m if (gradient := found[k]) is None else m & (gradient == 0).cpu() for k, m in masks.items()}
            if not any(mask.any() for mask in masks.values()):
                break
        return masks

    def filled(self, *, nan: bool) -> dict[str, Tensor]:
        """New values for each input that has unread elements."""
        found = {}
        for key, mask in self.masks.items():
            own = self.first.tensors[key].detach()
            seed_all(derive(self.cases.reference.problem.seed, "unread", key))
            size = GARBAGE * finite_part(own.float()).abs().max() * (1 + torch.rand_like(own, dtype=torch.float32))
            signs = 2 * torch.randint_like(size, 2) - 1
            fills = [
                own * 0,
                own.flatten().flip(0).view(own.shape),
                size,
                -size,
                size * signs,
                *([size * torch.nan] if nan else []),
            ]
            versions = [torch.where(mask, fill.to(own.dtype), own) for fill in fills]
            if all(self._changes_nothing({key: version}) for version in versions):
                found[key] = versions[-1]
        return found if len(found) < 2 or self._changes_nothing(found) else {}

    def _changes_nothing(self, values: Mapping[str, Tensor]) -> bool:
        own = self.cases.own.own
        try:
            other = Runner(self.cases.reference, [with_values(self.first, values)], {}).outputs(nullcontext())
        except Exception:
            return False
        defined = self.cases.own.agreement.blanked(other.tensors)  # as `own` is
        return other.kinds == own.kinds and all(same_bytes(t, defined[name]) for name, t in own.tensors.items())


# The cases.


def plan(cases: Cases, probe: str) -> Plan:
    unread = Unread(cases)
    return Plan([name for name in ("unread", "unread-nan") if unread.filled(nan=name == "unread-nan")])


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    if case.name == "kept":
        before = [] if cases.reference.stateful else cases.draws(1)
        return Staged("the result of an earlier call still held", cases.own, before=before)
    if not case.name.startswith("unread"):
        return Staged(LABELS[case.name], cases.own)
    unread = Unread(cases)
    if not (filled := unread.filled(nan=case.name == "unread-nan")):
        raise Unusable("the reference reads all of its inputs")
    count = sum(int(unread.masks[key].sum()) for key in filled)
    label = LABELS[case.name].format(f"{count:,} elements of {cases.values.spell(list(filled))}")
    return Staged(label, cases.own, [with_values(unread.first, filled)])
