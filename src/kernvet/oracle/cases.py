"""Makes a problem's cases."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts.compare import at_ease
from kernvet.contracts.comparison import Standing
from kernvet.numerics.formats import Arithmetic, as_real
from kernvet.oracle.made import Grounds, Made
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged
from kernvet.oracle.values import Values
from kernvet.problems.suite import Case
from kernvet.runtime.devices import Device
from kernvet.runtime.seeding import derive, seed_all

STATEFUL_CALLS = 3  # the third call is the first to show a state that is overwritten instead of carried on


class Unusable(Exception):
    """The reference is not at ease on this case, so it can prove nothing."""


class Cases:
    def __init__(self, reference: Reference, device: Device) -> None:
        self.reference, self.values = reference, Values(reference)
        self.arithmetic: Arithmetic = device.arithmetic()
        self.steps = STATEFUL_CALLS if reference.stateful else 1

    @cached_property
    def _first(self) -> Made:
        outside = "the reference computes outside torch, so the exact value is not known"
        grounds = Grounds(self.arithmetic, doubt=outside if self.values.watched.outside else "")
        return Made(Case("given", "0"), self._given(0), grounds)

    @cached_property
    def _grounds(self) -> Grounds:
        return replace(self._first.grounds, random=self.random, first=self._first)

    def _given(self, number: int) -> Runner:
        return Runner(
            self.reference, [self.reference.draw(number * self.steps + step) for step in range(self.steps)], {}
        )

    @cached_property
    def random(self) -> str:
        """Why values cannot be compared, if so. Variation inside the envelope, as of atomics, is not randomness."""
        if self.reference.repeats:
            return ""
        made = self._first
        again = Runner(self.reference, made.runner.calls, {}, seed=1).outputs(nullcontext())
        if again.kinds == made.own.kinds:
            comparison = made.compare(again.tensors, None)
            if comparison.standing is Standing.INSIDE and not comparison.blurred:
                return ""
        advice = "; --mode eval turns dropout off" if self.reference.problem.mode == "train" else ""
        return f"the reference is random: two calls with the same inputs differ by more than rounding{advice}"

    def make(self, case: Case, randomised: list[int]) -> Staged:
        """`randomised` are the numbers of the weights that a `weights` case may change."""
        if case.probe == "given":
            label = f"draw {int(case.name) + 1} of the problem's own inputs"
            return Staged(label, Made(case, self._given(int(case.name)), self._grounds))
        reason = "it does not apply to this problem"
        for label, runner in self._options(case, randomised):
            made = Made(case, runner, self._grounds)
            if not (reason := self._unease(made)):
                return Staged(label, made)
        raise Unusable(reason)

    def _options(self, case: Case, randomised: list[int]) -> Iterator[tuple[str, Runner]]:
        if case.probe == "values":
            for label, calls in self.values.options(case.name, self.steps):
                yield label, Runner(self.reference, calls, {})
        else:
            calls = [self.reference.draw(step) for step in range(self.steps)]
            weights = {number: self._random_weight(number, case.name == "shared") for number in randomised}
            yield "other values for the parameters that start constant", Runner(self.reference, calls, weights)

    def _random_weight(self, number: int, shared: bool) -> Tensor:
        """Within half of its first value, or of zero. If `shared`, weights that look alike stay alike."""
        weight, tensor = self.reference.built.inventory.weights[number], self.reference.weights[number]
        assert weight.constant is not None
        seed_all(derive(self.reference.problem.seed, (tensor.numel(), weight.constant) if shared else weight.name))
        offsets = torch.rand(tensor.numel(), dtype=torch.float32, device="cpu").view(tensor.shape) - 1 / 2
        return (weight.constant + offsets * (abs(weight.constant) or 1.0)).to(tensor.dtype)

    def _unease(self, made: Made) -> str:
        try:
            own = made.own.tensors
        except Exception:
            return "the reference raises"
        if _not_finite(own.values()) > self._given_not_finite:
            return "the reference gives NaN or infinity"
        if _not_finite(made.truth.exact.values()) > self._given_not_finite or not at_ease(made.envelope(None)):
            return "the reference itself loses accuracy"
        return ""

    @cached_property
    def _given_not_finite(self) -> int:
        return _not_finite(self._first.own.tensors.values())


def _not_finite(tensors: Iterable[Tensor]) -> int:
    return sum(int((~as_real(tensor).isfinite()).sum()) for tensor in tensors)
