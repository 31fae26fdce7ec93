"""What the cases of one problem, at one size, are made from."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from torch import OutOfMemoryError, Tensor

from kernvet.backends.devices import Device
from kernvet.contracts.compare import FIRST_RUNS, at_ease
from kernvet.contracts.comparison import Standing
from kernvet.core.case import Case
from kernvet.numerics.draws import is_a_draw
from kernvet.numerics.formats import Arithmetic, as_real, finite_part, is_finite
from kernvet.oracle.expected import Grounds, Made, Unfit
from kernvet.oracle.inputs.floats import rolled
from kernvet.oracle.inputs.values import Values, with_values
from kernvet.oracle.randomness.choices import distance
from kernvet.oracle.randomness.runs import Runs, same
from kernvet.oracle.reference import Reference
from kernvet.oracle.runner import Runner
from kernvet.oracle.sizes.axes import Sizing
from kernvet.oracle.staged import Staged, Unusable
from kernvet.tensors.trees import Arguments

STATEFUL_CALLS = 3  # the third call is the first to show a state that is overwritten instead of carried on
RANDOM = "the reference is random: two calls with the same inputs differ by more than rounding"
REORDERED = 1e-9  # of an exact value: more than another order of its sums would move it


class Cases:
    def __init__(self, reference: Reference, device: Device) -> None:
        self.reference, self.values, self.device = reference, Values(reference), device
        self.arithmetic: Arithmetic = replace(device.arithmetic(), truncating=reference.source.truncating)
        self.steps = STATEFUL_CALLS if reference.stateful and not reference.stepped else 1

    @cached_property
    def _first(self) -> Made:
        outside = "the reference computes outside torch, so the exact value is not known"
        outside += ". kv.using(envelope=) takes a reference in torch beside it" * self.reference.problem.call
        grounds = Grounds(self.arithmetic, doubt=outside if self.values.watched.outside else "")
        return Made(Case("given", "0"), Runner(self.reference, self.draws(0), {}), grounds)

    @cached_property
    def grounds(self) -> Grounds:
        problem = self.reference.problem
        advice = f"; {problem.spell('mode', 'eval')} turns dropout off" if problem.mode == "train" else ""
        sampled = bool(self.random) and not (
            problem.as_bench or self._first.grounds.doubt or self._first.agreement.by_output
        )
        return replace(
            self._first.grounds, random=self.random and self.random + advice, sampled=sampled, first=self._first
        )

    @cached_property
    def own(self) -> Made:
        """The answers to the first draw, which many cases share."""
        return Made(self._first.case, self._first.runner, self.grounds)

    @cached_property
    def two_draws(self) -> Made:
        """The first, and then another of its shapes. A stateful reference has several calls anyway."""
        if self.reference.stateful:
            return self.own
        return Made(self._first.case, Runner(self.reference, [self.alike(0), self.alike(1)], {}), self.grounds)

    def alike(self, number: int) -> Arguments:
        """A draw that fits the first one's buffers. Where it has other shapes, the first with its values moved."""
        first, drawn = self.reference.draw(0), self.reference.draw(number)
        if (drawn.frame, drawn.layout) == (first.frame, first.layout):
            return drawn
        free = {key: first.tensors[key].detach() for key in self.values.resamplable}
        return with_values(first, {key: rolled(t, self.values.structure(key, t), number) for key, t in free.items()})

    @cached_property
    def sizing(self) -> Sizing:
        return Sizing(self.reference, self.device.capacity)

    def given(self, number: int) -> Made:
        case = Case("given", str(number))
        if not number:
            return self.own
        return Made(case, Runner(self.reference, self.draws(number), {}, number * self.grounds.sampled), self.grounds)

    def draws(self, number: int) -> list[Arguments]:
        return [self.reference.draw(number * self.steps + step) for step in range(self.steps)]

    def resized(self, case: Case) -> "Cases":
        """The same problem at the case's sizes. Raises Unusable if the reference does not accept them."""
        if not case.constants:
            return self
        if case.sizes:
            self.sizing.require(case.sizes)
        other = Cases(self.reference.at(case.constants), self.device)
        other.given_not_finite = self.given_not_finite and self.given_not_finite + other.given_not_finite
        if self.random and case.sizes:  # a few elements may well come out alike under every seed that is tried
            other.random = self.random
        return other

    @cached_property
    def random(self) -> str:
        """Why values cannot be compared, if so. Variation inside the envelope, as of atomics, is not randomness.

        Stochastic rounding is: it comes from a draw, and moves the exact value too.
        """
        made, as_bench = self._first, self.reference.problem.as_bench
        runs = Runs(made.runner) if not as_bench and any(map(is_a_draw, self.values.watched.ops)) else None
        if runs and runs.draws.seeds:
            other = next((at for at, run in enumerate(runs.others) if not same(run, runs.own)), None)
            if other is None:
                return RANDOM if runs.may_differ else ""
            again = Made(made.case, runs.under(other), made.grounds)
            if again.own.kinds != made.own.kinds or _moves(made.truth.exact, again.truth.exact, runs):
                return RANDOM
        elif self.reference.repeats:
            return ""
        else:
            # One seed gives both sides the same numbers only if they draw on one kind of device.
            shared = as_bench and self.device.reference_device == self.device.name
            again = Made(made.case, Runner(self.reference, made.runner.calls, {}, 0 if shared else 1), made.grounds)
        if again.returned.kinds == made.own.kinds:
            comparison = made.compare(again.returned.tensors, None)
            if comparison.standing is Standing.INSIDE and not comparison.blurred:
                return ""
        return RANDOM

    def vetted(
        self, case: Case, options: Iterable[tuple[str, Runner]], *, finite: bool = True, runs: int = FIRST_RUNS
    ) -> Staged:
        """The first of the options on which the reference is at ease. Raises Unusable."""
        reason = "it does not apply to this problem"
        for label, runner in options:
            made = Made(case, runner, self.grounds)
            if not (reason := self._unease(made, finite, runs)):
                return Staged(label, made)
        raise Unusable(reason)

    def _unease(self, made: Made, finite: bool, runs: int) -> str:
        try:
            own = made.own.tensors
        except Unfit as unfit:
            return str(unfit)
        except OutOfMemoryError:  # which says nothing of these values
            raise
        except Exception:
            return "the reference raises"
        allowed = self.given_not_finite if finite else float("inf")
        if _not_finite(own.values()) > allowed:
            return "the reference gives NaN or infinity"
        if _not_finite(made.truth.exact.values()) > allowed or not at_ease(made.envelope(None), runs):
            return "the reference itself loses accuracy"
        return ""

    @cached_property
    def given_not_finite(self) -> int:
        return _not_finite(self._first.own.tensors.values())


def _not_finite(tensors: Iterable[Tensor]) -> int:
    return sum(int((~is_finite(as_real(tensor))).count_nonzero()) for tensor in tensors)


def _moves(exact: Mapping[str, Tensor], again: Mapping[str, Tensor], runs: Runs) -> bool:
    drawn = (name for name, t in runs.own.tensors.items() if runs.draws.source(t))
    return any(distance(exact[name], again[name]) > REORDERED * finite_part(exact[name]).norm() for name in drawn)
