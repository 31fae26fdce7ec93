"""The right answers to one set of calls, and the judgement of the values that a candidate returned for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from torch import OutOfMemoryError, Tensor

from kernvet.contracts import allclose, close
from kernvet.contracts.compare import FIRST_RUNS, GROSS_ERROR, HOPELESS_SCORE, STRICT, Leeway, compare, fit
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.contracts.declared import Agreement, Misfit, within
from kernvet.contracts.diagnosis.texture import Texture
from kernvet.core.aborts import Abort
from kernvet.core.case import FIRSTS, Case
from kernvet.core.result import BadInput
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import (
    CHEAPER,
    FP8,
    FP16,
    TF32,
    Arithmetic,
    as_real,
    cheaper_than,
    finite_part,
    is_discrete,
    is_inexact,
)
from kernvet.oracle import contracts, written
from kernvet.oracle.randomness.calls import BEYOND_PLAY, Calls
from kernvet.oracle.randomness.choices import distance
from kernvet.oracle.randomness.runs import nudged
from kernvet.oracle.runner import STATE, Runner
from kernvet.problems.model import ready
from kernvet.tensors.state import derive
from kernvet.tensors.transport import same_bytes
from kernvet.tensors.trees import Outputs

SHIFTED = Leeway(4.0, together=4.0, lost=1e-3)  # a common offset, or tiny or equal values: all elements can round alike
SCALED = Leeway(4.0, together=1.5, lost=1e-3)
ZERO_ROW = Leeway(4.0, together=1.5)  # nothing cancels, and what such a row gives is tiny beside the rest
# At other sizes the values are ordinary, and only the odd short row is ill conditioned. A dropped tail moves them all.
RESIZED = Leeway(4.0, together=1.5, lost=1e-3, lossy_share=0.1)
FEW_INPUTS = Leeway(4.0, together=4.0, lost=1e-4)  # one such row can be all of the output; float16 loses more than this
FEW = 256  # input elements, up to which they may be a single row

LIKE_ITS_PEER = "it gives the very bits of the kernel that it is held against, where both are outside the envelope"
UNSTEADY = "the last places of the inputs move its own result about as far as the candidate's is from it"
NEAR_ZERO = 2.0**-24  # the least float16
BY_NAME = {"signed": SCALED, "large": SCALED, "outlier": SCALED, "zero-row": ZERO_ROW}


# How much worse conditioned than the reference's an honest algorithm can be, on each kind of case.
#
# Faults that need other values mostly overflow or cancel, and score in the thousands.


def leeway(case: Case, input_elements: int) -> Leeway:
    if case.sizes:
        return RESIZED if input_elements > FEW else FEW_INPUTS
    if case.probe in ("given", "weights") or (case.probe == "gradients" and case.name != "signed"):
        return STRICT
    return BY_NAME.get(case.name, SHIFTED) if case.probe == "values" else SHIFTED


class Unfit(Exception):
    """The problem's contracts do not hold up on inputs that a probe made, so the case can prove nothing."""


@dataclass(frozen=True)
class Grounds:
    """What holds for every case of a problem."""

    arithmetic: Arithmetic
    doubt: str = ""  # why the envelope cannot be trusted
    random: str = ""  # why values cannot be compared as they are
    sampled: bool = False  # and they are judged by their draws or their distribution
    first: "Made | None" = None


class Made:
    def __init__(self, case: Case, runner: Runner, grounds: Grounds) -> None:
        self.case, self.runner, self.grounds = case, runner, grounds
        self._envelopes: dict[str | None, Envelope] = {}

    @cached_property
    def returned(self) -> Outputs:
        return self.runner.outputs(nullcontext())

    @cached_property
    def agreement(self) -> Agreement:
        with self._contracts():
            return contracts.agreement(self.runner, self.returned)

    @cached_property
    def own(self) -> Outputs:
        """With zeros wherever a contract leaves them undefined."""
        return Outputs(self.agreement.blanked(self.returned.tensors), self.returned.kinds)

    @contextmanager
    def _contracts(self) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            reference = self.runner.reference
            own_inputs = self.case.probe == "given" and not reference.resized
            raise (BadInput if own_inputs else Unfit)(contracts.complaint(misfit, reference)) from None

    @cached_property
    def truth(self) -> Truth:
        found = partial(Truth, unreached=self.runner.unreached(self.returned.tensors))
        truth = found(self.agreement.following(self.runner))
        if self.grounds.doubt and _is_stale(truth):  # then nothing is known but the reference's own result
            return found(self.agreement.following(lambda context: self.runner(nullcontext())))
        return truth

    def envelope(self, precision: str | None) -> Envelope:
        if precision not in self._envelopes:
            seed = derive(self.runner.reference.problem.seed, self.case.id)
            arithmetic = self.grounds.arithmetic.allowing(precision)
            self._envelopes[precision] = self.agreement.envelope(self.truth, arithmetic, seed)
        return self._envelopes[precision]

    @cached_property
    def random(self) -> Calls:
        grounds = replace(self.grounds, random="", sampled=False)
        searches = self.case.id in FIRSTS  # which is slow
        return Calls(self.runner, lambda runner: Made(self.case, runner, grounds), searches)

    def allclose(self, actual: Outputs) -> bool | None:
        """KernelBench's rule knows no contracts, and looks only at what is returned."""
        if self.case.probe != "given" or self.grounds.random:
            return None
        returned = {name: tensor for name, tensor in self.returned.tensors.items() if name.startswith("output")}
        return allclose.accepts(returned, actual.tensors, self.runner.calls[0].tensors.values())

    def judge(
        self, actual: Outputs, precision: str | None, tolerances: tuple[float, float] | None, diagnose: bool
    ) -> Comparison:
        """`diagnose` asks which precision a failure fits."""
        expected, as_bench = self.own.kinds, self.runner.reference.problem.as_bench
        actual = _in_own_integers(actual, self.own) if as_bench else actual
        actual = written.as_returned(self.runner, self.own, actual)
        if self.grounds.sampled and self.case.probe != "graph":
            return self.random.judge(actual, precision, tolerances, diagnose)
        unshown = [name for name in self.runner.optional if actual.kinds.get(name) != expected[name]]
        unshown += [*self.runner.scratch, *written.settled(self.runner, self.agreement.by_output, actual)]
        if found := close.mismatches(expected, actual.kinds | {name: expected[name] for name in unshown}):
            return Comparison(Standing.OUTSIDE, float("inf"), tuple(found))
        own = self.own.tensors
        tensors = {name: own[name] if name in unshown else actual.tensors[name].to(own[name].device) for name in own}
        comparison = self._by_value(tensors, precision, tolerances)
        if comparison.standing in (Standing.OUTSIDE, Standing.UNCLEAR) and self._is_peers(tensors):
            return Comparison(Standing.INSIDE, notes=(LIKE_ITS_PEER,))
        if comparison.standing is Standing.OUTSIDE and self.grounds.doubt and self._is_unsteady(comparison, tensors):
            return Comparison(Standing.UNCLEAR, reason=f"{self.grounds.doubt}, and {UNSTEADY}")
        if comparison.standing is Standing.OUTSIDE:
            comparison = written.left_alone(self.runner, self.own, actual, comparison)
        if comparison.standing is Standing.OUTSIDE:
            diagnose = diagnose and comparison.probe is None  # no precision allows a biased rounding
            with suppress(OutOfMemoryError):  # it has failed, whether or not there is room to say more
                return self._diagnosed(comparison, tensors, precision) if diagnose and not tolerances else comparison
            return comparison
        states = [name for name in unshown if name.startswith(STATE) and name in actual.kinds]
        notes = [f"the candidate has no {name} like the reference's, so that was not judged" for name in states[:1]]
        blur = {name: value for name, value in comparison.blur.items() if name not in (*self.runner.optional, *unshown)}
        return replace(comparison, blur=blur, notes=(*comparison.notes, *notes))

    def _is_unsteady(self, failed: Comparison, tensors: Mapping[str, Tensor]) -> bool:
        """Whether the last places of the inputs move those outputs grossly too, as at a tie or where all cancels."""
        runner, own, names = self.runner, self.own.tensors, {found.output for found in failed.mismatches}
        with suppress(Exception, Abort):
            runs = [runner.variant(nudged(runner, at, zero=NEAR_ZERO), runner.seed)(nullcontext()) for at in range(2)]
            return bool(names) and all(_moves(own[n], [run[n] for run in runs], tensors[n]) for n in names)
        return False

    def _is_peers(self, tensors: Mapping[str, Tensor]) -> bool:
        """Whether another kernel, which the user trusts, gives these very bits."""
        runner = self.runner
        if type(runner) is not Runner or runner.weights or (peer := runner.reference.source.peer()) is None:
            return False
        try:
            theirs = runner.on(ready(peer, runner.reference.problem.mode, runner.reference.device)).outputs(
                nullcontext()
            )
        except (Exception, Abort):
            return False
        return all(name in theirs.tensors and same_bytes(t, theirs.tensors[name]) for name, t in tensors.items())

    def _by_value(
        self, tensors: Mapping[str, Tensor], precision: str | None, tolerances: tuple[float, float] | None
    ) -> Comparison:
        if self.grounds.random:
            return Comparison(Standing.UNCLEAR, reason=self.grounds.random)
        if tolerances:
            own = {n: t for n, t in self.agreement.recast(self.own.tensors).items() if n not in self.agreement.apart}
            exact = self.runner.reference.problem.as_bench
            by_hand = self._agreed(tensors, precision, lambda t: allclose.compare(own, t, *tolerances, exact), None)
            # A fixed tolerance is chosen for the problem's own values. Elsewhere, the envelope must fail it too.
            if by_hand.standing is Standing.INSIDE or self.case.probe == "given":
                return by_hand
        notes = (f"{op} has no float64 form, so its result was taken as it came" for op in sorted(self.truth.opaque))
        comparison = self.compare(tensors, precision)
        return replace(comparison, notes=(*comparison.notes, *notes))

    def compare(self, tensors: Mapping[str, Tensor], precision: str | None) -> Comparison:
        allowed = leeway(self.case, sum(tensor.numel() for tensor in self.runner.calls[0].tensors.values()))

        def by_envelope(recast: Mapping[str, Tensor]) -> Comparison:
            rival = self._rival and self.agreement.recast(self._rival)
            return compare(self.envelope(precision), recast, leeway=allowed, doubt=self.grounds.doubt, rival=rival)

        comparison = self._agreed(tensors, precision, by_envelope, self._rival)
        if precision and comparison.blurred:  # a result that needs no allowance is not lost in it
            strict = self._agreed(tensors, None, partial(self._fit, None), None)
            if strict.standing is Standing.INSIDE and not strict.blurred:
                return self.compare(tensors, None)
        return comparison

    def _agreed(
        self,
        tensors: Mapping[str, Tensor],
        precision: str | None,
        by_value: Callable[[Mapping[str, Tensor]], Comparison],
        rival: Mapping[str, Tensor] | None,
    ) -> Comparison:
        with self._contracts():
            return self.agreement.judge(tensors, self.grounds.arithmetic.allowing(precision), by_value, rival)

    @cached_property
    def _rival(self) -> Mapping[str, Tensor] | None:
        """The first draw's answer, if this case asks another question."""
        first = self.grounds.first
        if first is None:
            return None
        ours, theirs = self.runner.calls[0].tensors, first.runner.calls[0].tensors
        same = ours.keys() == theirs.keys() and all(same_bytes(ours[name], theirs[name]) for name in ours)
        return None if same and not self.runner.weights else first.own.tensors

    def _fit(self, precision: str | None, recast: Mapping[str, Tensor]) -> Comparison:
        found = fit(self.envelope(precision), recast)
        return replace(found, blur={n: blur for n, blur in found.blur.items() if n not in self.truth.unreached})

    def _diagnosed(self, failed: Comparison, tensors: Mapping[str, Tensor], precision: str | None) -> Comparison:
        """With the cheaper precision whose rounding the error is, or else the finest that the result fits."""
        under = cache(lambda name: self._agreed(tensors, name, partial(self._fit, name), None))

        def passes(name: str) -> bool:
            if name == TF32.name and under(FP16.name).score > HOPELESS_SCORE:  # which has as few digits, in more places
                return False
            return under(name).standing is Standing.INSIDE and not (under(name).blurred or under(name).zeros_pass)

        unpromoted = [FP8] if self.truth.has_fp8 and precision != FP8 else []
        if (finest := next(filter(passes, [*cheaper_than(precision), *unpromoted]), None)) is None:
            return failed
        if any(found.look == "accumulator" for found in failed.mismatches):  # the reference has repeated its errors
            return replace(failed, fits=finest, looks_rounded=True)
        recast = self.agreement.recast(tensors, candidate=True)
        wrong = {name: tensor for found in failed.mismatches for name, tensor in within(found.output, recast).items()}
        texture = Texture(self.truth, self.envelope(finest).bands(FIRST_RUNS), wrong)
        offered = [CHEAPER[name] for name in (finest, *cheaper_than(finest)) if name in CHEAPER]
        if unpromoted and texture.is_of_a_short_accumulator(offered) and passes(FP8):
            return replace(failed, fits=FP8, looks_rounded=True)
        like = next((cheap.name for cheap in texture.formats(offered) if passes(cheap.name)), None)
        return replace(failed, fits=like or finest, looks_rounded=like is not None)


def _moves(own: Tensor, others: list[Tensor], actual: Tensor) -> bool:
    if is_discrete(own.dtype):
        return bool(((actual == own) | (others[0] != own) | (others[1] != own)).all())
    moved = max(distance(other, own) for other in others)
    return bool(GROSS_ERROR * finite_part(as_real(own)).norm() < moved) and distance(actual, own) < BEYOND_PLAY * moved


def _is_stale(truth: Truth) -> bool:
    """Whether the float64 values have missed a write, as they miss a kernel's."""
    pairs = ((finite_part(as_real(truth.own[name])), exact) for name, exact in truth.exact.items())
    return any(not (own - finite_part(exact)).norm() <= GROSS_ERROR * own.norm() for own, exact in pairs)


def _in_own_integers(actual: Outputs, own: Outputs) -> Outputs:
    """Integers of another width, in the reference's dtype where that holds their values."""
    for name, tensor in actual.tensors.items():
        ours = own.tensors.get(name, tensor)
        if ours.dtype != tensor.dtype and not (is_inexact(ours) or is_inexact(tensor)):
            cast = tensor.to(ours.dtype)
            if cast.long().equal(tensor.long()) and actual.kinds[name] == close.kind(tensor):
                actual |= Outputs({name: cast}, {name: close.kind(cast)})
    return actual
