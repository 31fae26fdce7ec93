"""Makes a problem's cases, and judges what a candidate returned for them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts import structure, tolerance
from kernvet.contracts.compare import FIRST_RUNS, at_ease, compare
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.contracts.texture import looks_rounded
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import CHEAPER, Arithmetic, as_real
from kernvet.oracle.reference import Reference, Runner
from kernvet.oracle.values import Values
from kernvet.problems.suite import Case
from kernvet.runtime.devices import Device
from kernvet.runtime.seeding import derive, seed_all
from kernvet.runtime.trees import Outputs

STATEFUL_CALLS = 3  # the third call is the first to show a state that is overwritten instead of carried on
# Far from the problem's own values, an honest algorithm can be this much worse conditioned than the reference's.
# Faults that need such values overflow or cancel, and score in the thousands.
OTHER_VALUES_SLACK = 4.0


class Unusable(Exception):
    """The reference is not at ease on this case, so it can prove nothing."""


class Made:
    """One case: its calls, its weights, and the envelopes that have been asked for."""

    def __init__(self, cases: "Cases", case: Case, label: str, runner: Runner) -> None:
        self.cases, self.case, self.label, self.runner = cases, case, label, runner
        self._envelopes: dict[str | None, Envelope] = {}

    @cached_property
    def own(self) -> Outputs:
        return self.runner.outputs(nullcontext())

    @cached_property
    def truth(self) -> Truth:
        return Truth(self.runner)

    def envelope(self, precision: str | None) -> Envelope:
        if precision not in self._envelopes:
            seed = derive(self.runner.reference.problem.seed, self.case.id)
            self._envelopes[precision] = Envelope(self.truth, self.cases.arithmetic.allowing(precision), seed)
        return self._envelopes[precision]

    def judge(
        self, actual: Outputs, precision: str | None, tolerances: tuple[float, float] | None, diagnose: bool
    ) -> Comparison:
        expected, states = self.own.kinds, self.runner.states(len(self.runner.calls) - 1).values()
        unshown = [name for name in states if actual.kinds.get(name) != expected[name]]  # kept in some other form
        if found := structure.mismatches(expected, actual.kinds | {name: expected[name] for name in unshown}):
            return Comparison(Standing.OUTSIDE, float("inf"), tuple(found))
        if self.cases.random:
            return Comparison(Standing.UNCLEAR, reason=self.cases.random)
        tensors = actual.tensors | {name: self.own.tensors[name] for name in unshown}
        if tolerances:
            by_hand = tolerance.compare(self.own.tensors, tensors, *tolerances)
            # A fixed tolerance is chosen for the problem's own values. Elsewhere, honest rounding must fail it too.
            if by_hand.standing is Standing.INSIDE or self.case.probe == "given":
                return by_hand
        comparison = self.compare(tensors, precision)
        blur = {name: value for name, value in comparison.blur.items() if name not in states}
        notes = [f"{op} has no float64 form, so its result was taken as it came" for op in sorted(self.truth.opaque)]
        notes += [
            f"the candidate has no {name} like the reference's; only its outputs were judged" for name in unshown[:1]
        ]
        fits = self._fitting(tensors, precision) if diagnose and comparison.standing is Standing.OUTSIDE else None
        rounded = fits is not None and all(
            looks_rounded(self.envelope(fits).bands(FIRST_RUNS)[found.output], tensors[found.output], CHEAPER[fits])
            for found in comparison.mismatches
        )
        return replace(comparison, blur=blur, fits=fits, looks_rounded=rounded, notes=tuple(notes))

    def compare(self, tensors: Mapping[str, Tensor], precision: str | None) -> Comparison:
        slack = OTHER_VALUES_SLACK if self.case.probe == "values" else 1.0
        return compare(self.envelope(precision), tensors, slack=slack, doubt=self.cases.doubt)

    def _fitting(self, tensors: Mapping[str, Tensor], precision: str | None) -> str | None:
        """The finest of the cheaper precisions that the result fits."""
        names = list(CHEAPER)[list(CHEAPER).index(precision) + 1 :] if precision else list(CHEAPER)

        def fits(name: str) -> bool:
            comparison = self.compare(tensors, name)
            return comparison.standing in (Standing.INSIDE, Standing.MARGINAL) and not comparison.blurred

        return next(filter(fits, names), None)


class Cases:
    def __init__(self, reference: Reference, device: Device) -> None:
        self.reference, self.values = reference, Values(reference)
        self.arithmetic: Arithmetic = device.arithmetic()
        self.steps = STATEFUL_CALLS if reference.stateful else 1

    @cached_property
    def doubt(self) -> str:
        outside = self.values.watched.outside
        return "the reference computes outside torch, so the exact value is not known" if outside else ""

    @cached_property
    def random(self) -> str:
        """Why values cannot be compared, if so. Variation that the envelope accepts, as of atomics, is not randomness."""
        if self.reference.repeats:
            return ""
        made = self.make(Case("given", "0"), [])
        again = Runner(self.reference, made.runner.calls, {}, seed=1).outputs(nullcontext())
        if again.kinds == made.own.kinds:
            comparison = made.compare(again.tensors, None)
            if comparison.standing is Standing.INSIDE and not comparison.blurred:
                return ""
        advice = "; --mode eval turns dropout off" if self.reference.problem.mode == "train" else ""
        return f"the reference is random: two calls with the same inputs differ by more than rounding{advice}"

    def make(self, case: Case, randomised: list[int]) -> Made:
        """`randomised` are the numbers of the weights that a `weights` case may change."""
        if case.probe == "given":
            first = int(case.name) * self.steps
            calls = [self.reference.draw(first + step) for step in range(self.steps)]
            return Made(
                self, case, f"draw {int(case.name) + 1} of the problem's own inputs", Runner(self.reference, calls, {})
            )
        reason = "it does not apply to this problem"
        for label, runner in self._options(case, randomised):
            made = Made(self, case, label, runner)
            if not (reason := self._unease(made)):
                return made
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
        return _not_finite(self.make(Case("given", "0"), []).own.tensors.values())


def _not_finite(tensors: Iterable[Tensor]) -> int:
    return sum(int((~as_real(tensor).isfinite()).sum()) for tensor in tensors)
