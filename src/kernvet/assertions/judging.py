"""Holds the kernel's side of each claim against the other's envelope, and its tolerance against what that needs."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernvet.assertions.claims import Claim, Claims
from kernvet.assertions.replay import Replay
from kernvet.assertions.sides import Recovery, Sides, inputs_among, sides_of
from kernvet.contracts import close, diagnosis
from kernvet.contracts.advice import Room
from kernvet.contracts.close import dtype_name
from kernvet.contracts.compare import GLANCING_RUNS, GROSS_ELEMENTS, Attempt, Leeway, compare
from kernvet.contracts.comparison import WIDEST_BLUR, Comparison, Obstacle, Standing
from kernvet.core.aborts import NotEmulated
from kernvet.core.result import PRECISIONS, Allowance, Assertion, Mismatch, Verdict
from kernvet.judge import policy
from kernvet.numerics.envelope import GRADIENT, OF_A_WEIGHT, Band, Envelope, Truth
from kernvet.numerics.formats import Arithmetic, any_of, as_real, finite_part, is_double
from kernvet.numerics.spread import ONE_SAMPLE, typical_variance
from kernvet.oracle.tolerance import Draws

# No other draw can confirm a few stray elements, and a test's kernel is often another algorithm than its reference.
LEEWAY = Leeway(4.0, together=1.5)
# Such an algorithm may cancel. Its errors are then noise that does not follow the values, up to this share of them.
LOST, LOST_IN_A_GRADIENT, LOST_AMONG_GRADIENTS = 1e-4, 1e-5, 1e-3
FOLLOWING = 0.5  # a correlation of errors and values, beyond which they are a factor
AS_GOOD_AS_OWN = 0.6  # of the limits on all elements together: errors so near the reference's own need no noisy run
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
    recovery = Recovery(sides for sides in parted if isinstance(sides, Sides))
    measured: dict[Sides, Measured | Obstacle] = dict(recovery.obstacles)
    for group in _groups([sides for sides in parted if isinstance(sides, Sides) and sides not in measured]):
        try:
            measured |= _Group(group, recovery, terms).measured()
        except (Exception, NotEmulated):  # of any op that a reference may call, in float64 and on other values
            measured |= dict.fromkeys(group, Obstacle.LOST)
    return [
        _judged(claim, sides, measured[sides], claims) if isinstance(sides, Sides) else _unjudged(claim, sides)
        for claim, sides in zip(found, parted, strict=True)
    ]


def _unjudged(claim: Claim, obstacle: Obstacle) -> Judged:
    decision = policy.of_an_obstacle(obstacle)
    return Judged(
        Assertion(claim.path, claim.line, claim.held, policy.verdict_of(decision), decision.message, decision.code)
    )


def _judged(claim: Claim, sides: Sides, measured: Measured | Obstacle, claims: Claims) -> Judged:
    if isinstance(measured, Obstacle):
        return _unjudged(claim, measured)
    comparison = measured.comparison
    decision = policy.of_an_assertion(comparison, sides.caveat(claims.tape))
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

    def measured(self) -> dict[Sides, Measured]:
        """Each at the finest precision that a glance shows it to fit, or else at the cheapest that it may use."""
        near_own = {name: comparison for name in self.sides if (comparison := self._as_good_as_own(name))}
        found = {name: Measured(comparison) for name, comparison in near_own.items()}
        ladders = {name: self._ladder(sides) for name, sides in self.sides.items()}
        for precision in (None, *PRECISIONS):
            left = [name for name, ladder in ladders.items() if name not in found and precision in ladder]
            last = [name for name in left if ladders[name][-1] == precision]
            shares = self._glance(precision) if len(last) < len(left) else {}
            near = [name for name in left if name in last or shares[name] <= 1]
            for name, comparison in self._compared(precision, near, last):
                if name in last or comparison.standing is Standing.INSIDE:
                    found[name] = Measured(comparison, precision)
        inside = {name: each for name, each in found.items() if each.comparison.standing is Standing.INSIDE}
        fitted = {name: self._allowance(name, e.precision) for name, e in inside.items() if not e.comparison.blurred}
        return {self.sides[name]: replace(each, allowance=fitted.get(name)) for name, each in found.items()}

    def _as_good_as_own(self, name: str) -> Comparison | None:
        """The reference's own result is one honest run, and an envelope is no narrower than its errors."""
        floor = self._envelope(None).bands(0)[name]
        if floor.discrete or self.truth.tags or self.truth.opaque or any_of(floor.free):
            return None
        squares = finite_part(as_real(floor.own) - floor.exact).square()
        typical = (ONE_SAMPLE * typical_variance(squares, floor.exact)).masked_fill(floor.exact == 0, 0.0)
        band = replace(floor, sigma=torch.maximum(floor.sigma, torch.maximum(squares, typical).sqrt()))
        score, blur = close.score(band, self.actual[name]), close.blur(band, False)
        is_near = score.value <= 1 and score.aggregate <= AS_GOOD_AS_OWN and blur <= WIDEST_BLUR
        return Comparison(Standing.INSIDE, score.value) if is_near else None

    def _ladder(self, sides: Sides) -> list[str | None]:
        allowed = {*sides.precisions(), self.terms.precision}
        return [None, *(precision for precision in PRECISIONS if precision in allowed)]

    def _envelope(self, precision: str | None) -> Envelope:
        if precision not in self._envelopes:
            arithmetic = self.terms.arithmetic.allowing(precision)
            self._envelopes[precision] = Envelope(self.truth, arithmetic, self.terms.seed)
        return self._envelopes[precision]

    def _glance(self, precision: str | None) -> dict[str, float]:
        return Attempt(self._envelope(precision), self.actual, GLANCING_RUNS, lenient=False).shares

    def _compared(
        self, precision: str | None, names: Sequence[str], last: Sequence[str]
    ) -> Iterator[tuple[str, Comparison]]:
        """All together, and then alone each that is amiss. Only a failure at its `last` precision is diagnosed."""
        while names:
            with diagnosis.spared():
                together = self._compare(precision, names, LEEWAY)
            amiss = [mismatch.output for mismatch in together.mismatches if mismatch.output in names]
            for name in amiss:
                yield (
                    name,
                    _only(
                        name,
                        self._compare(precision, [name], self._leeway(name, precision)) if name in last else together,
                    ),
                )
            if not amiss:
                yield from ((name, _only(name, together)) for name in names)
                return
            names = [name for name in names if name not in amiss]

    def _leeway(self, name: str, precision: str | None) -> Leeway:
        exact = finite_part(self.truth.exact[name]).flatten()
        errors = finite_part(as_real(self.actual[name]).flatten() - exact)
        if len(exact) >= GROSS_ELEMENTS and errors.dot(exact).abs() > FOLLOWING * errors.norm() * exact.norm():
            return LEEWAY
        if not name.startswith(GRADIENT):
            return replace(LEEWAY, lost=LOST)
        cancels = float(errors.square().mean().sqrt()) <= self._among_gradients(name, self._envelope(precision))
        return replace(LEEWAY, lost=LOST_AMONG_GRADIENTS if cancels else LOST_IN_A_GRADIENT)

    def _among_gradients(self, name: str, envelope: Envelope) -> float:
        """The error of a gradient that is a running sum over another, as a decay's is in linear attention."""
        bands = envelope.bands(envelope.runs)
        elements = bands[name].exact.numel()
        others = (b.sigma for n, b in bands.items() if n != name and n.startswith(GRADIENT) and b.sigma.dim())
        sums = ((sigma, max(sigma.shape) * sigma.numel() / elements) for sigma in others if sigma.numel() >= elements)
        return max(
            (close.RMS_Z * float(finite_part(s).square().mean() * terms) ** 0.5 for s, terms in sums), default=0.0
        )

    def _compare(self, precision: str | None, names: Sequence[str], leeway: Leeway) -> Comparison:
        """Indices stay the kernel's, since the other results may follow its choice among ties."""
        tensors = self.truth.own | {name: self.actual[name] for name in (*names, *self.truth.tags)}
        return compare(self._envelope(precision), tensors, leeway=leeway)

    def _is_worth_fitting(self, name: str) -> bool:
        """Noisy runs are made for a tolerance's sake when it is new, or the reference rounds more than it has there."""
        claim, exact = self.sides[name].claim, finite_part(self.truth.exact[name])
        error = float(finite_part(as_real(self.truth.own[name]) - exact).square().mean().sqrt())
        errors = error, error / (float(exact.square().mean().sqrt()) or 1.0)
        most = _fitted.get(site := (claim.path, claim.line, claim.tolerance, self.sides[name].dtype))
        if most and all(now <= REFIT * before for now, before in zip(errors, most, strict=True)):
            return not claim.held
        _fitted[site] = (max(errors[0], most[0]), max(errors[1], most[1])) if most else errors
        return True

    def _allowance(self, name: str, precision: str | None) -> Allowance | None:
        claim, envelope = self.sides[name].claim, self._envelope(precision)
        if claim.tolerance is None or envelope.bands(0)[name].discrete or not self.actual[name].numel():
            return None
        if not (self._is_worth_fitting(name) or envelope.runs):
            return None
        band, actual = _sampled(envelope.bands(max(GLANCING_RUNS, envelope.runs))[name], self.actual[name])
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
    step = sides.expected.value.step
    return f"{OF_A_WEIGHT}{at}" if step and step.backward else str(at)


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
