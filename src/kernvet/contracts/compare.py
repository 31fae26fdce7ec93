"""Holds a candidate's outputs against an envelope, making only as many noisy runs as the answer needs."""

import math
from dataclasses import replace

from torch import Tensor

from kernvet.contracts import indices
from kernvet.contracts import indices as choices
from kernvet.contracts.close import MAX_Z
from kernvet.contracts.comparison import WIDEST_BLUR, Comparison, Standing
from kernvet.contracts.scores import Attempt, Leeway, Tensors, once
from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.formats import any_of, as_real, finite_part

FIRST_RUNS = 4  # enough to pass an honest kernel
ALL_RUNS = 16  # before any but a gross failure is reported
AS_GOOD_AS_EXACT = 0.5  # of the band that rounding the result alone gives: such a candidate needs no noisy run
LARGE_OUTPUT = 2**18  # elements: beyond this, noisy runs are not made just to report a truer score
GLANCING_RUNS = 2  # enough to see that a result is far inside, or that a cheaper precision is hopeless
# Twice the runs leave an element's own spread at least 1 / sqrt(2) as wide. The fit over its neighbours mostly follows.
GLANCING_SHARE = 0.65
HOPELESS_SCORE = 32.0
HOPELESS_ERROR = MAX_Z * WIDEST_BLUR  # relative: a band that holds more than this is blurred
STRICT = Leeway()
EASY_SCORE = 0.75  # the reference is at ease on inputs where its own result scores below this


def compare(
    envelope: Envelope, actual: Tensors, *, leeway: Leeway = STRICT, doubt: str = "", rival: Tensors | None = None
) -> Comparison:
    """With a `doubt` about the envelope, only a gross error is outside.

    `rival` is the right answer to other inputs: where that passes too, the case proves little.
    """
    attempt = _settle(envelope, actual)
    comparison = attempt.passed() if attempt.inside else attempt.failed(leeway, doubt)
    return comparison if rival is None else replace(comparison, rival_passes=attempt.rival_passes(rival))


def fit(envelope: Envelope, actual: Tensors) -> Comparison:
    """Whether outputs that failed elsewhere are inside this envelope. If not, or if it is blurred, that says little."""
    if _is_smooth(envelope) and any(_is_hopeless(band, actual[name]) for name, band in envelope.bands(0).items()):
        return Comparison(Standing.OUTSIDE, math.inf)
    attempt = _follow_choices(Attempt(envelope, actual, GLANCING_RUNS))
    if attempt.worst <= HOPELESS_SCORE:
        attempt = _settle(envelope, actual)
    return attempt.passed() if attempt.inside else Comparison(Standing.OUTSIDE, attempt.worst)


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
    if attempt.inside and truth.picks and attempt.passed().blurred:  # by ties that no output shows
        ways = (
            Attempt(attempt.envelope.steered(way), actual, attempt.runs)
            for way in choices.conventional(attempt.envelope)
        )
        return next((way for way in ways if way.inside), attempt)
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


def at_ease(envelope: Envelope) -> bool:
    """Whether the reference's own result is well inside its envelope."""
    own = envelope.truth.own
    if not envelope.bands(0) or Attempt(envelope, own, 0).worst <= EASY_SCORE or _glance(envelope, own, EASY_SCORE):
        return True
    return Attempt(envelope, own, FIRST_RUNS, lenient=False).worst <= EASY_SCORE


def _follow_choices(attempt: Attempt) -> Attempt:
    """Where the candidate's indices are valid, judge its other outputs as if the reference had chosen them too."""
    while any(band.tags is None for band in attempt.bands.values()) or not attempt.inside:
        # An output without a score has passed a contract of its own.
        valid = {n: t for n, t in attempt.actual.items() if n not in attempt.scores or attempt.scores[n].value <= 1}
        if not (
            steering := indices.steering(attempt.envelope, valid) or choices.recovered(attempt.envelope, attempt.actual)
        ):
            break
        attempt = Attempt(attempt.envelope.steered(steering), attempt.actual, attempt.runs)
    return attempt
