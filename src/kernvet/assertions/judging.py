"""Holds the kernel's side of each claim against the other's envelope, and its tolerance against what that needs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernvet.assertions.agreement import agrees, borrowed
from kernvet.assertions.claims import Claim, Claims
from kernvet.assertions.replay import Replay
from kernvet.assertions.sides import Recovery, Sides, inputs_among, same, sides_of
from kernvet.assertions.sketch import sketch, widened
from kernvet.assertions.tape import Tape
from kernvet.contracts import bias, close, diagnosis
from kernvet.contracts.advice import Room
from kernvet.contracts.close import dtype_name
from kernvet.contracts.compare import (
    AS_GOOD_AS_EXACT,
    GLANCING_RUNS,
    GROSS_ELEMENTS,
    LARGE_OUTPUT,
    Attempt,
    Leeway,
    compare,
)
from kernvet.contracts.comparison import WIDEST_BLUR, Comparison, Obstacle, Standing
from kernvet.core.aborts import NotEmulated
from kernvet.core.result import PRECISIONS, Allowance, Assertion, Mismatch, Verdict
from kernvet.judge import policy
from kernvet.numerics.envelope import GRADIENT, OF_A_WEIGHT, Band, Envelope, Truth
from kernvet.numerics.formats import (
    Arithmetic,
    any_of,
    as_real,
    finite_part,
    finite_rms,
    is_double,
    is_finite,
)
from kernvet.oracle.tolerance import Draws

# No other draw can confirm a few stray elements, and a test's kernel is often another algorithm than its reference.
LEEWAY = Leeway(4.0, together=1.5)
# Such an algorithm may cancel. Its errors are then noise that does not follow the values, up to this share of them.
LOST = 1e-4
LOST_AMONG_GRADIENTS = 3e-4  # a sigma at most, beside the values of the larger of two gradients
FOLLOWING = 0.5  # a correlation of errors and values, beyond which they are a factor
AS_GOOD_AS_HONEST = 0.6  # of the limits on all elements together: errors so near one honest run's need no other
SURELY_BLURRED = 2 * WIDEST_BLUR  # by one run
REFIT = 2.0  # times the rounding that a tolerance was last fitted to, at which it is worth noisy runs again
SAMPLED, EXTREMES = 2**14, 64  # elements of a large result to which a tolerance is fitted: evenly spaced, and the worst

_fitted: dict[object, tuple[float, float]] = {}  # by line, tolerance and dtype: the most error, absolute and relative


@dataclass(frozen=True)
class Terms:
    arithmetic: Arithmetic
    seed: int
    precision: str | None  # that the user allows, whatever the kernel shows


@dataclass(frozen=True)
class Measured:
    comparison: Comparison
    precision: str | None = None
    allowance: Allowance | None = None


@dataclass(frozen=True)
class Judged:
    assertion: Assertion
    mismatches: tuple[Mismatch, ...] = ()


def judge(claims: Claims, failed: bool, terms: Terms) -> list[Judged]:
    """`failed` says that the test did. Then its last claim, if that did not hold, was meant to."""
    found = list(claims.found.values())
    meant = [claim.held or (failed and claim is found[-1]) for claim in found]
    parted = [sides_of(claim) if wanted else Obstacle.DIFFERS for claim, wanted in zip(found, meant, strict=True)]
    parted = [
        borrowed(c, parted) or sides if sides is Obstacle.KERNELS else sides
        for c, sides in zip(found, parted, strict=True)
    ]
    recovery = Recovery(sides for sides in parted if isinstance(sides, Sides))
    measured: dict[Sides, Measured | Obstacle] = dict(recovery.obstacles)
    for group in _groups([sides for sides in parted if isinstance(sides, Sides) and sides not in measured]):
        try:
            measured |= _Group(group, recovery, terms).measured(claims.tape)
        except (Exception, NotEmulated):  # of any op that a reference may call, in float64 and on other values
            measured |= dict.fromkeys(group, Obstacle.LOST)
    return [
        _judged(claim, sides, measured[sides]) if isinstance(sides, Sides) else _unreferenced(claim, sides)
        for claim, sides in zip(found, parted, strict=True)
    ]


def _unreferenced(claim: Claim, obstacle: Obstacle) -> Judged:
    decision = policy.of_an_obstacle(obstacle, agrees(claim))
    facts = claim.path, claim.line, claim.held, policy.verdict_of(decision), decision.message, decision.code
    return Judged(Assertion(*facts, agrees=decision.held))


def _judged(claim: Claim, sides: Sides, measured: Measured | Obstacle) -> Judged:
    if isinstance(measured, Obstacle):
        return _unreferenced(claim, measured)
    comparison = measured.comparison
    decision = policy.of_an_assertion(comparison)
    verdict = policy.verdict_of(decision)
    kernels = tuple(dict.fromkeys(launch.name for launch in sides.launches))
    assertion = Assertion(claim.path, claim.line, claim.held, verdict, decision.message, decision.code, kernels)
    facts = replace(assertion, dtype=dtype_name(sides.dtype), precision=measured.precision, error=comparison.score)
    if verdict is Verdict.PASS:
        return Judged(replace(facts, allowance=measured.allowance))
    return Judged(facts, comparison.mismatches if verdict.failed else ())


def _groups(all_sides: Sequence[Sides]) -> list[list[Sides]]:
    """Those whose references have ops in common, as an output and its gradients do, share their runs."""
    groups: list[list[Sides]] = []
    for sides in all_sides:
        joined = [group for group in groups if any(not sides.steps.isdisjoint(other.steps) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), sides])
    return groups


class _Group:
    def __init__(self, group: Sequence[Sides], recovery: Recovery, terms: Terms) -> None:
        self.terms, self.sides = terms, {_name(at, sides): sides for at, sides in enumerate(group)}
        inputs = inputs_among({value for sides in group for value in sides.shared})
        outputs = {name: (sides.expected, sides.dtype) for name, sides in self.sides.items()}
        own = {name: sides.claim.tensors[1 - sides.kernels].to(sides.dtype) for name, sides in self.sides.items()}
        replay = Replay(outputs, {value: recovery.data[value] for value in inputs if value in recovery.data})
        self.truth = Truth(lambda context: own if isinstance(context, nullcontext) else replay(context))
        self.truth.upcasts |= any(not is_double(dtype) for sides in group for dtype in sides.dtypes)
        self.actual = {name: sides.actual.to(own[name].device, sides.dtype) for name, sides in self.sides.items()}
        self._envelopes: dict[str | None, Envelope] = {}
        self._sketches: dict[str | None, dict[str, Tensor]] = {}
        self._sketched_bands: dict[tuple[str, str | None], Band | None] = {}
        chosen_alike = all(torch.equal(self.actual[n].double(), self.truth.exact[n]) for n in self.truth.tags)
        self._is_plain = chosen_alike and not self.truth.opaque

    def measured(self, tape: Tape) -> dict[Sides, Measured | Obstacle]:
        """Each at the finest precision that a glance shows it to fit, or else at the cheapest that it may use.

        One with a caveat cannot fail, and so is not worth the runs that would show it to be outside.
        """
        caveats = {name: caveat for name, sides in self.sides.items() if (caveat := sides.caveat(tape))}
        near_own = {name: comparison for name in self.sides if (comparison := self._as_good_as_own(name))}
        found = {name: Measured(comparison) for name, comparison in near_own.items()}
        ladders = {name: self._ladder(sides) for name, sides in self.sides.items()}
        for precision in (None, *PRECISIONS):
            left = [name for name, ladder in ladders.items() if name not in found and precision in ladder]
            last = [name for name in left if ladders[name][-1] == precision and name not in caveats]
            sketched = ((name, self._by_sketch(name, precision, name in last)) for name in left)
            found |= {name: Measured(comparison, precision) for name, comparison in sketched if comparison}
            near = [name for name in left if name not in found and (name in last or self._may_fit(name, precision))]
            for name, comparison in self._compared(precision, near, last):
                if name in last or comparison.standing is Standing.INSIDE:
                    found[name] = Measured(comparison, precision)
        inside = {name: each for name, each in found.items() if each.comparison.standing is Standing.INSIDE}
        fitted = {name: self._allowance(name, e.precision) for name, e in inside.items() if not e.comparison.blurred}
        ended = caveats | {name: replace(each, allowance=fitted.get(name)) for name, each in found.items()}
        return {sides: ended[name] for name, sides in self.sides.items()}

    def _as_good_as_own(self, name: str) -> Comparison | None:
        floor, actual = self._envelope(None).bands(0)[name], self.actual[name]
        if not self._is_plain or any_of(floor.free):
            return None
        if floor.discrete:
            is_exact = same(actual, self.truth.followed.get(name, floor.own)) and same(actual, floor.own)
            return Comparison(Standing.INSIDE) if is_exact else None
        lives_on_rounding = finite_part(as_real(floor.own) - floor.exact).norm() > finite_part(floor.exact).norm() / 2
        limit = 1.0 if actual.numel() > LARGE_OUTPUT else AS_GOOD_AS_EXACT
        if not lives_on_rounding and (score := close.score(floor, actual).value) <= limit and not self._leans(name):
            return Comparison(Standing.INSIDE, score)
        return self._near(name, widened(floor, floor.own))

    def _by_sketch(self, name: str, precision: str | None, is_last: bool) -> Comparison | None:
        """More runs could neither pass a gradient that cancels and is far outside, nor fail it."""
        band = self._sketched(name, precision) if self._is_plain else None
        near = self._near(name, band) if band else None
        if near or not (band and is_last) or (score := close.score(band, self.actual[name]).value) <= LEEWAY.slack:
            return near
        bands = {other: sketched for other in self.sides if (sketched := self._sketched(other, precision))}
        return Comparison(Standing.MARGINAL, score) if self._cancels(name, precision, bands) else None

    def _near(self, name: str, band: Band) -> Comparison | None:
        """By the band of one honest run. None leaves it to more runs."""
        score = close.score(band, self.actual[name])
        if score.value > LEEWAY.slack or score.aggregate > AS_GOOD_AS_HONEST:
            return None
        blur = close.blur(band, False)
        is_clear = blur <= WIDEST_BLUR and score.value <= 1 and not self._leans(name)
        is_blurred = (
            blur > SURELY_BLURRED and not self.truth.picks and close.blur(band, bool(self.truth.edges)) > SURELY_BLURRED
        )
        return Comparison(Standing.INSIDE, score.value, blur={name: blur}) if is_clear or is_blurred else None

    def _leans(self, name: str) -> bool:
        """Whether its last rounding to 16 bits seems to have a direction."""
        floor, half = self._envelope(None).bands(0)[name], self.truth.half
        dtype = floor.own.dtype if floor.own.itemsize == 2 else half and half.dtype
        sample = bias.Sample.of(floor, dtype) if dtype else None
        return bool(sample and sample.direction(self.actual[name]))

    def _sketched(self, name: str, precision: str | None) -> Band | None:
        """None if one run cannot tell."""
        if (name, precision) not in self._sketched_bands:
            floor, band = self._envelope(precision).bands(0)[name], None
            if not (floor.discrete or any_of(floor.free)):
                if precision not in self._sketches:
                    self._sketches[precision] = sketch(self._envelope(precision))
                run = self._sketches[precision][name]
                if torch.equal(is_finite(as_real(run)), is_finite(floor.exact)):
                    band = widened(floor, floor.own, run)
            self._sketched_bands[name, precision] = band
        return self._sketched_bands[name, precision]

    def _may_fit(self, name: str, precision: str | None) -> bool:
        if self._is_plain and (band := self._sketched(name, precision)):
            return close.score(band, self.actual[name]).value <= 1
        return Attempt(self._envelope(precision), self.actual, GLANCING_RUNS, lenient=False).shares[name] <= 1

    def _ladder(self, sides: Sides) -> list[str | None]:
        allowed = {*sides.precisions(), self.terms.precision}
        return [None, *(precision for precision in PRECISIONS if precision in allowed)]

    def _envelope(self, precision: str | None) -> Envelope:
        if precision not in self._envelopes:
            arithmetic = self.terms.arithmetic.allowing(precision)
            self._envelopes[precision] = Envelope(self.truth, arithmetic, self.terms.seed)
        return self._envelopes[precision]

    def _compared(
        self, precision: str | None, names: Sequence[str], last: Sequence[str]
    ) -> Iterator[tuple[str, Comparison]]:
        """All together, and then alone each that is amiss. Only a failure at its `last` precision is diagnosed."""
        while names:
            with diagnosis.spared():
                together = self._compare(precision, names, LEEWAY)
            amiss = [mismatch.output for mismatch in together.mismatches if mismatch.output in names]
            for name in amiss:
                yield name, self._alone(name, precision) if name in last else _only(name, together)
            if not amiss:
                yield from ((name, _only(name, together)) for name in names)
                return
            names = [name for name in names if name not in amiss]

    def _alone(self, name: str, precision: str | None) -> Comparison:
        envelope = self._envelope(precision)
        if not self._leans(name) and self._cancels(name, precision, envelope.bands(envelope.runs)):
            return Comparison(Standing.MARGINAL, 1.0)
        return _only(name, self._compare(precision, [name], self._leeway(name, precision)))

    def _leeway(self, name: str, precision: str | None) -> Leeway:
        return replace(LEEWAY, lost=LOST) if self._may_be_noise(name, precision) else LEEWAY

    def _may_be_noise(self, name: str, precision: str | None) -> bool:
        """Of cancelling. Not if the errors are a factor, nor if the kernel rounds to 16 bits without leave."""
        if precision is None and any(launch.halved for launch in self.sides[name].launches):
            return False
        exact = finite_part(self.truth.exact[name]).flatten()
        errors = finite_part(as_real(self.actual[name]).flatten() - exact)
        return len(exact) < GROSS_ELEMENTS or bool(errors.dot(exact).abs() <= FOLLOWING * errors.norm() * exact.norm())

    def _cancels(self, name: str, precision: str | None, bands: Mapping[str, Band]) -> bool:
        """Whether it is a gradient, and off by what is left of terms that cancel.

        Those are of its own usual size, as in a row of one softmax term. Or it is a running sum over another
        gradient, as a decay's is in linear attention.
        """
        band = bands[name]
        if not name.startswith(GRADIENT) or band.discrete or not self._may_be_noise(name, precision):
            return False
        least, elements = float(finite_part(band.sigma).median()), band.exact.numel()
        for called, other in bands.items():
            if called != name and called.startswith(GRADIENT) and other.sigma.dim() and other.sigma.numel() >= elements:
                terms = max(other.sigma.shape) * other.sigma.numel() / elements
                size = max(float(finite_rms(band.exact)), float(finite_rms(other.exact)))
                least = max(least, min(float(finite_rms(other.sigma)) * terms**0.5, LOST_AMONG_GRADIENTS * size))
        score = close.score(replace(band, sigma=band.sigma.clamp(min=least)), self.actual[name])
        return score.value <= LEEWAY.slack and score.aggregate <= LEEWAY.together

    def _compare(self, precision: str | None, names: Sequence[str], leeway: Leeway) -> Comparison:
        """Indices stay the kernel's, since the other results may follow its choice among ties."""
        tensors = self.truth.own | {name: self.actual[name] for name in (*names, *self.truth.tags)}
        return compare(self._envelope(precision), tensors, leeway=leeway)

    def _is_worth_fitting(self, name: str) -> bool:
        """Noisy runs are made for a tolerance's sake when it is new, or the reference rounds more than it has there."""
        claim, exact = self.sides[name].claim, finite_part(self.truth.exact[name])
        error = float(finite_rms(as_real(self.truth.own[name]) - exact))
        errors = error, error / (float(finite_rms(exact)) or 1.0)
        most = _fitted.get(site := (claim.path, claim.line, claim.tolerance, self.sides[name].dtype))
        if most and all(now <= REFIT * before for now, before in zip(errors, most, strict=True)):
            return not claim.held
        _fitted[site] = (max(errors[0], most[0]), max(errors[1], most[1])) if most else errors
        return True

    def _allowance(self, name: str, precision: str | None) -> Allowance | None:
        claim, envelope = self.sides[name].claim, self._envelope(precision)
        if claim.tolerance is None or envelope.bands(0)[name].discrete or not self.actual[name].numel():
            return None
        if not (self._is_worth_fitting(name) or envelope.runs or precision in self._sketches):
            return None
        band = None if envelope.runs else self._sketched(name, precision)
        band, actual = _sampled(band or envelope.bands(max(GLANCING_RUNS, envelope.runs))[name], self.actual[name])
        draws = Draws(any(edge.error.any() for edge in self.truth.edges))
        draws.add(band)
        if not draws.all_sizes.any():
            return None
        if not self.truth.picks:
            draws.add_run(None, actual, band.own)
        given, size = draws.under(*claim.tolerance), float(draws.all_sizes.mean())
        tight, needed = given.room is Room.TOO_TIGHT or not claim.held, draws.needed()
        return Allowance(*claim.tolerance, *needed, size, tight, given.factor or 0.0, given.offset, given.zeros_pass)


def _sampled(band: Band, actual: Tensor) -> tuple[Band, Tensor]:
    """The largest values are kept, and those that need most beyond the rounding of their own size."""
    if actual.numel() <= 2 * SAMPLED or actual.is_complex():
        return band, actual
    size, own = finite_part(band.exact).abs().flatten().float(), band.own.flatten().float()
    relative, sigma = size * (torch.finfo(actual.dtype).eps / 2), band.sigma.flatten().float()
    gaps = finite_part(actual.flatten().float() - own).abs()
    worst = (key.topk(EXTREMES).indices for key in (size, sigma - relative, sigma - 4 * relative, gaps - 4 * relative))
    at = torch.cat([torch.arange(0, len(size), len(size) // SAMPLED | 1, device=size.device), *worst])
    own, exact, sigma, free, actual = (t.flatten()[at] for t in (band.own, band.exact, band.sigma, band.free, actual))
    return Band(own, exact, sigma, free, None), actual


def _name(at: int, sides: Sides) -> str:
    return f"{OF_A_WEIGHT}{at}" if any(step.backward for step in sides.steps) else str(at)


def _only(name: str, comparison: Comparison) -> Comparison:
    mismatches = tuple(replace(found, output="the result") for found in comparison.mismatches if found.output == name)
    elsewhere = comparison.standing is not Standing.INSIDE and not mismatches
    return replace(
        comparison,
        standing=Standing.UNCLEAR if elsewhere else comparison.standing,
        reason="it goes with indices that are not the reference's" if elsewhere else comparison.reason,
        mismatches=mismatches,
        blur={name: comparison.blur.get(name, 0.0)},
    )
