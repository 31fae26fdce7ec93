"""Holds a candidate's outputs against an envelope, making only as many noisy runs as the answer needs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kernvet.contracts import bias, close, diagnosis, indices
from kernvet.contracts.close import MAX_Z, Score, mismatch
from kernvet.contracts.comparison import WIDEST_BLUR, Comparison, Standing
from kernvet.contracts.diagnosis.texture import stepwise
from kernvet.contracts.stages import Stages
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.formats import FP16, TF32, any_of, as_real, finite_part, is_inexact

GROSS_SCORE = 50.0  # with half of the elements outside, no further noisy run would help
GROSS_ELEMENTS = 64  # of fewer, half may be that far out by chance
OWN_HEADROOM = 2.0  # the band widens until the reference's own result has this much room
WIDEST_ALLOWANCE = 16.0  # and no further: beyond it, the noise model does not describe this reference
MARGINAL_SCORE = 2.0  # another valid algorithm rounds elsewhere, and can put a few elements this far out
STRAY_REACH = 64.0  # where honest runs stray, a candidate may stray this much farther before it is evidence
GROSS_ERROR = 0.05  # a relative error that no rounding explains, even where the envelope is in doubt
BIASED_SCORE = 2.0  # a rounding with a direction errs twice as far as one to nearest
LISTED_STRAYS = 64  # of each output: enough to see one of them stray again on the next draw

Tensors = Mapping[str, Tensor]
Found = TypeVar("Found")

_known: WeakKeyDictionary[Envelope, dict[object, Any]] = WeakKeyDictionary()

FIRST_RUNS = 4  # enough to pass an honest kernel
ALL_RUNS = 16  # before any but a gross failure is reported
AS_GOOD_AS_EXACT = 0.5  # of the band that rounding the result alone gives: such a candidate needs no noisy run
LARGE_OUTPUT = 2**18  # elements: beyond this, noisy runs are not made just to report a truer score
GLANCING_RUNS = 2  # enough to see that a result is far inside, or that a cheaper precision is hopeless
# Twice the runs leave an element's own spread at least 1 / sqrt(2) as wide. The fit over its neighbours mostly follows.
GLANCING_SHARE = 0.65
HOPELESS_SCORE = 32.0
HOPELESS_TOGETHER = 3.0  # the same for the errors together, after FIRST_RUNS
HOPELESS_ERROR = MAX_Z * WIDEST_BLUR  # relative: a band that holds more than this is blurred
EASY_SCORE = 0.75  # the reference is at ease on inputs where its own result scores below this


# The scores of some outputs after a given number of noisy runs, and what they are worth as evidence.


def once(envelope: Envelope, what: object, find: Callable[[], Found]) -> Found:
    """What holds of an envelope whatever the candidate, and so is found for the first alone."""
    known = _known.setdefault(envelope, {})
    if what not in known:
        known[what] = find()
    return known[what]


@dataclass(frozen=True)
class Leeway:
    """How much worse conditioned than the reference's an honest algorithm may be on a case."""

    slack: float = 1.0  # scores up to this are marginal
    together: float = 1.0  # unless the elements' errors together score more than this
    lost: float = 0.0  # so is a relative error up to this
    lossy_share: float = 1.0  # in up to this share of the elements


STRICT = Leeway()


class Attempt:
    def __init__(self, envelope: Envelope, actual: Mapping[str, Tensor], runs: int, *, lenient: bool = True) -> None:
        self.envelope, self.actual, self.runs, self.bands = envelope, actual, runs, envelope.bands(runs)
        self.scores = {name: self._score(name, actual[name]) for name in self.bands}
        self.own = self._once("own", self._own_scores) if lenient and runs else {}
        self.shares = {name: self._share(name) for name in self.bands}
        self.worst = max(self.shares.values())
        self.inside = self.worst <= 1
        self.untraced = False  # ties in an earlier stage of a ranking may explain what is outside

    def _once(self, what: str, find: Callable[[], Found]) -> Found:
        return once(self.envelope, (what, self.runs), find)

    def _own_scores(self) -> dict[str, float]:
        if all(self.actual[name] is band.own for name, band in self.bands.items()):
            return {name: score.value for name, score in self.scores.items()}
        return {name: self._score(name, band.own).value for name, band in self.bands.items()}

    def _score(self, name: str, actual: Tensor) -> Score:
        band, truth = self.bands[name], self.envelope.truth
        score = close.score(band, actual, truth.followed.get(name))
        if band.tags is not None:
            return indices.score(self.envelope, band, actual, score)
        if score.value > 1 and is_inexact(actual) and (axis := self._unordered_axis(band)) is not None:
            rank = band.exact.argsort(dim=axis).argsort(dim=axis)
            return close.score(band, as_real(actual).sort(dim=axis).values.gather(axis, rank))
        return score

    def _unordered_axis(self, band: Band) -> int | None:
        """The axis along which an output holds the results of a `topk(sorted=False)` whose indices are not shown."""
        for number, pick in enumerate(self.envelope.truth.picks):
            loose = pick.unordered and number not in self.envelope.truth.steering
            if loose and pick.axis is not None and pick.indices.numel() == band.exact.numel() > 1:
                return pick.axis if -band.exact.dim() <= pick.axis < band.exact.dim() else -1
        return None

    def allowance(self, name: str) -> float:
        exact_or_nothing = self.bands[name].discrete
        return 1.0 if exact_or_nothing else min(WIDEST_ALLOWANCE, max(1.0, OWN_HEADROOM * self.own.get(name, 0.0)))

    def _share(self, name: str) -> float:
        share = self.scores[name].value / self.allowance(name)
        is_own = (
            name in self.own and share > 1 and torch.equal(as_real(self.actual[name]), as_real(self.bands[name].own))
        )
        return 1.0 if is_own else share

    @property
    def gross(self) -> bool:
        """An output with enough elements to rule out chance is far off in most of them."""
        far = (s.z.abs() > GROSS_SCORE * MAX_Z for s in self.scores.values() if s.z.numel() >= GROSS_ELEMENTS)
        return any(elements.float().mean() > 1 / 2 for elements in far)

    def would_pass(self, other: Tensors) -> bool:
        alike = all(
            n in other and (other[n].shape, other[n].dtype) == (b.own.shape, b.own.dtype) for n, b in self.bands.items()
        )
        return alike and all(self._score(name, other[name]).value <= 1 for name in self.bands)

    def rival_passes(self, rival: Tensors) -> bool:
        """`would_pass`, for tensors that the next candidate will be held beside too."""
        last: list[Any] = self._once("rival", lambda: [{}, None])
        if last[1] is None or last[0].keys() != rival.keys() or any(last[0][n] is not t for n, t in rival.items()):
            last[:] = rival, self.would_pass(rival)
        return last[1]

    def passed(self) -> Comparison:
        return replace(self._once("passed", self._any_pass), score=self.worst)

    def _any_pass(self) -> Comparison:
        zeros = {name: torch.zeros_like(band.own) for name, band in self.bands.items()}
        blur = {name: self._blur(band) for name, band in self.bands.items()}
        free = [name for name, band in self.bands.items() if band.tags is None and any_of(band.free)]
        notes = [f"some elements of {name} were not judged: honest runs disagree on them" for name in free]
        return Comparison(Standing.INSIDE, blur=blur, zeros_pass=self.would_pass(zeros), notes=tuple(notes))

    def _blur(self, band: Band) -> float:
        if band.tags is not None:
            return indices.blur(self.envelope, band.tags)
        if not self.runs:
            return 0.0  # the candidate is as good as exact, however noisy the reference may be
        return close.blur(band, bool(self.envelope.truth.edges))

    def failed(self, leeway: Leeway, doubt: str) -> Comparison:
        outside = [name for name, share in self.shares.items() if share > 1]
        weighed = [self._weigh(name, leeway, doubt) for name in outside]
        standing, reason = min(weighed, key=lambda pair: list(Standing).index(pair[0]))
        found = [self._mismatch(name, own is Standing.OUTSIDE) for name, (own, _) in zip(outside, weighed, strict=True)]
        strays = (
            f"{name}{index}"
            for name in outside
            for index in (self.scores[name].z.abs() > MAX_Z).nonzero()[:LISTED_STRAYS].tolist()
        )
        base = self.passed() if standing is Standing.MARGINAL else Comparison(standing, self.worst)
        return replace(base, standing=standing, mismatches=tuple(found), reason=reason, strays=tuple(strays))

    def _mismatch(self, name: str, certain: bool) -> Mismatch:
        facts = self.bands[name], self.actual[name], self.scores[name], self.allowance(name)
        found = mismatch(name, *facts)
        in_any_order = is_inexact(self.actual[name]) and self._unordered_axis(self.bands[name]) is not None
        return diagnosis.against_band(found, self.envelope.truth, *facts) if certain and not in_any_order else found

    def _weigh(self, name: str, leeway: Leeway, doubt: str) -> tuple[Standing, str]:
        """How much an output's being outside its band is worth as evidence."""
        truth, band, score, share = self.envelope.truth, self.bands[name], self.scores[name], self.shares[name]
        if truth.ambiguous:
            return Standing.UNCLEAR, f"{min(truth.ambiguous)} has several right answers, and this may be another one"
        if self.untraced or (name in truth.computed_tags and not truth.steering):
            return Standing.UNCLEAR, f"{name} comes from a pick with too many ties to trace"
        if leeway.slack > 1 and close.blur(band, bool(truth.edges)) >= 1 and score.test == "finite":
            return Standing.UNCLEAR, f"on these values {name} is all rounding, which can as well divide by zero"
        if truth.opaque:
            doubt = f"{min(truth.opaque)} has no float64 form, so the exact value is not known"
        elif self.own[name] > WIDEST_ALLOWANCE and not band.discrete:
            doubt = "the reference's own result is far outside its envelope"
        if doubt and not _far_from_both(band, self.actual[name]):
            return Standing.UNCLEAR, doubt
        few_and_near = share < MARGINAL_SCORE and score.aggregate <= self.allowance(name)
        near = share <= leeway.slack and score.aggregate <= leeway.together * self.allowance(name)
        conditioned = near or _loses_few_digits(band, self.actual[name], score, leeway)
        if not band.discrete and (conditioned or few_and_near):
            return Standing.MARGINAL, ""
        if _honest_runs_stray(band, score):
            return Standing.UNCLEAR, "honest rounding sometimes moves a few elements of this output very far"
        return Standing.OUTSIDE, ""


def _far_from_both(band: Band, actual: Tensor) -> bool:
    values, rights = as_real(actual), (band.exact, as_real(band.own))
    errors = ((values - right).nan_to_num(close.HUGE, close.HUGE, close.HUGE)[right.isfinite()] for right in rights)
    return all(error.norm() > GROSS_ERROR * finite_part(band.exact).norm() for error in errors)


def _loses_few_digits(band: Band, actual: Tensor, score: Score, leeway: Leeway) -> bool:
    """Relative to each value, or to how far values differ if that is less: a large common offset excuses nothing."""
    exact, outside = finite_part(band.exact), score.z.abs() > close.RMS_Z
    size = exact.abs().clamp(min=float(exact.abs().median()))
    size = size.clamp(max=float(exact.std())) if exact.numel() > 1 else size
    within = (as_real(actual) - band.exact).abs() <= leeway.lost * size
    return bool(within[outside].all()) and leeway.lost > 0 and float(outside.double().mean()) <= leeway.lossy_share


def _honest_runs_stray(band: Band, score: Score) -> bool:
    """Whether the noisy runs, held against each other, fail in as many elements and about as badly."""
    if band.stray is None or score.test == "finite":
        return False
    as_many = (score.z.abs() > MAX_Z).sum() <= (band.stray > MAX_Z).sum()
    return bool(as_many and MAX_Z < score.z.abs().max() <= STRAY_REACH * band.stray.max())


# How many noisy runs to make, and which picks to follow.


def compare(
    envelope: Envelope, actual: Tensors, *, leeway: Leeway = STRICT, doubt: str = "", rival: Tensors | None = None
) -> Comparison:
    """With a `doubt` about the envelope, only a gross error is outside.

    `rival` is the right answer to other inputs: where that passes too, the case proves little.
    """
    attempt = _settle(envelope, actual)
    comparison = attempt.passed() if attempt.inside else attempt.failed(leeway, doubt)
    if comparison.standing in (Standing.INSIDE, Standing.MARGINAL) and not doubt and (found := _biased(attempt)):
        return Comparison(Standing.OUTSIDE, BIASED_SCORE, found, probe="precision")
    return comparison if rival is None else replace(comparison, rival_passes=attempt.rival_passes(rival))


def fit(envelope: Envelope, actual: Tensors) -> Comparison:
    """Whether outputs that failed elsewhere are inside this envelope. If not, or if it is blurred, that says little."""
    if _is_smooth(envelope) and any(_is_hopeless(band, actual[name]) for name, band in envelope.bands(0).items()):
        return Comparison(Standing.OUTSIDE, math.inf)
    attempt = _follow_choices(Attempt(envelope, actual, GLANCING_RUNS))
    if attempt.worst <= HOPELESS_SCORE and (attempt.inside or not _errs_throughout(envelope, actual)):
        attempt = _settle(envelope, actual)
    fits = attempt.inside and not _biased(attempt)
    return attempt.passed() if fits else Comparison(Standing.OUTSIDE, attempt.worst)


def _errs_throughout(envelope: Envelope, actual: Tensors) -> bool:
    """Whether the errors together are too large for further runs to help: those widen a band in a few places."""
    if not _is_smooth(envelope):
        return False
    attempt = Attempt(envelope, actual, FIRST_RUNS)
    many = ((name, score) for name, score in attempt.scores.items() if score.z.numel() >= GROSS_ELEMENTS)
    return any(score.aggregate > HOPELESS_TOGETHER * attempt.allowance(name) for name, score in many)


def _biased(attempt: Attempt) -> tuple[Mismatch, ...]:
    """The outputs whose last rounding has a direction."""
    envelope, actual = attempt.envelope, attempt.actual
    return tuple(
        bias.mismatch(name, sample, actual[name], direction)
        for name, sample in once(envelope, "samples", lambda: _samples(envelope)).items()
        if (direction := sample.direction(actual[name])) and not _leans_honestly(envelope, name, sample, direction)
    )


def _leans_honestly(envelope: Envelope, name: str, sample: bias.Sample, direction: str) -> bool:
    """Small terms that meet a large one are lost in steps too: in a matrix unit, or each rounded to nearest."""
    truth = envelope.truth
    runs = [truth.own, stepwise(truth, torch.finfo(sample.dtype).eps), *envelope.opposites()]
    return any(name not in run or sample.leans(run[name], direction) for run in runs)


def _samples(envelope: Envelope) -> dict[str, bias.Sample]:
    truth, asked = envelope.truth, envelope.asked
    if truth.half is None or truth.opaque or truth.ambiguous or asked.truncating:
        return {}
    if truth.half is FP16 and asked.matmul is TF32:
        return {}  # TF32 truncates to float16's grid, which a product by a power of two passes on
    dtypes = {n: b.own.dtype if b.own.dtype.itemsize == 2 else truth.half.dtype for n, b in envelope.bands(0).items()}
    return {
        name: sample
        for name, dtype in dtypes.items()
        if dtype and dtype.is_floating_point and (sample := bias.Sample.of(envelope.bands(0)[name], dtype))
    }


def _is_smooth(envelope: Envelope) -> bool:
    """Rounding moves it by degrees: nothing in it is picked, compared or quantised."""
    truth = envelope.truth
    return not (truth.picks or truth.edges or any(band.discrete for band in envelope.bands(0).values()))


def _is_hopeless(band: Band, actual: Tensor) -> bool:
    """Both from the exact value and from the reference's own result."""
    if type(band) is not Band or any_of(band.free):  # only a part of it is judged
        return False
    values, limit = as_real(actual), HOPELESS_ERROR * band.exact.norm()
    return all(bool((values - right).norm() > limit) for right in (band.exact, as_real(band.own)))


def _settle(envelope: Envelope, actual: Tensors) -> Attempt:
    truth = envelope.truth
    picked = bool(truth.tags or truth.computed_tags)
    if not (picked or once(envelope, "rounding", lambda: _lives_on_rounding(envelope))):
        quick, large = Attempt(envelope, actual, 0), sum(t.numel() for t in actual.values()) > LARGE_OUTPUT
        if quick.worst <= (1 if large else AS_GOOD_AS_EXACT):
            return quick
        if (glance := _glance(envelope, actual, 1.0)) and not (glance.passed().blurred or glance.passed().zeros_pass):
            return glance
    attempt = _follow_choices(Attempt(envelope, actual, FIRST_RUNS))
    if not (attempt.inside or attempt.gross):
        attempt = _follow_choices(Attempt(attempt.envelope, actual, ALL_RUNS))
    if picked and not attempt.inside:
        attempt = _through_stages(envelope, attempt)
    if attempt.inside and truth.picks and attempt.passed().blurred:  # by ties that no output shows
        ways = (
            Attempt(attempt.envelope.steered(way), actual, attempt.runs)
            for way in indices.conventional(attempt.envelope)
        )
        return next((way for way in ways if way.inside), attempt)
    return attempt


def _through_stages(envelope: Envelope, failed: Attempt) -> Attempt:
    """An attempt that also follows the picks that no output shows, if any of them has ties."""
    if not (stages := Stages(envelope, failed.actual)).hidden:
        return failed
    attempt = _follow_choices(Attempt(envelope.steered(stages.search()), failed.actual, ALL_RUNS))
    # Several ways may give the same indices, and an output that fails this way alone may follow another.
    both_times = any(share > 1 and failed.shares[name] > 1 for name, share in attempt.shares.items())
    attempt.untraced = stages.may_explain(attempt.scores) or not both_times
    return attempt


def _glance(envelope: Envelope, actual: Tensors, limit: float) -> Attempt | None:
    """An attempt with half the runs, if its score leaves room for what the other half would change."""
    if not _is_smooth(envelope):
        return None
    attempt = Attempt(envelope, actual, GLANCING_RUNS, lenient=False)
    return attempt if attempt.worst <= GLANCING_SHARE * limit else None


def _lives_on_rounding(envelope: Envelope) -> bool:
    """An output such as `x - x.half()` is exactly zero, but zero is not what the reference means."""
    pairs = (
        (finite_part(as_real(band.own) - band.exact), finite_part(band.exact)) for band in envelope.bands(0).values()
    )
    return any(error.norm() > exact.norm() / 2 for error, exact in pairs)


def at_ease(envelope: Envelope, runs: int = FIRST_RUNS) -> bool:
    """Whether the reference's own result is well inside its envelope."""
    own = envelope.truth.own
    if not envelope.bands(0) or Attempt(envelope, own, 0).worst <= EASY_SCORE or _glance(envelope, own, EASY_SCORE):
        return True
    return Attempt(envelope, own, runs, lenient=False).worst <= EASY_SCORE


def _follow_choices(attempt: Attempt) -> Attempt:
    """Where the candidate's indices are valid, judge its other outputs as if the reference had chosen them too."""
    while any(band.tags is None for band in attempt.bands.values()) or not attempt.inside:
        # An output without a score has passed a contract of its own.
        valid = {n: t for n, t in attempt.actual.items() if n not in attempt.scores or attempt.scores[n].value <= 1}
        if not (
            steering := indices.steering(attempt.envelope, valid) or indices.recovered(attempt.envelope, attempt.actual)
        ):
            break
        attempt = Attempt(attempt.envelope.steered(steering), attempt.actual, attempt.runs)
    return attempt
