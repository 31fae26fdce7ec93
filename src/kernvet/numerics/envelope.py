"""Runs a reference as written, exactly and noisily, and gives each of its outputs a band."""

import math
import statistics
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernvet.numerics import ops
from kernvet.numerics.exact import Exact
from kernvet.numerics.formats import (
    BF16,
    FP16,
    Arithmetic,
    as_real,
    finite_part,
    is_discrete,
    is_double,
    is_finite,
    is_fp8,
    is_inexact,
    rounded,
    smallest_error,
)
from kernvet.numerics.noisy import Noisy, Sums
from kernvet.numerics.rules import Noise
from kernvet.numerics.shadow import unfused
from kernvet.numerics.spread import Spread, typical_variance

SHARING_RUNS = 4  # so many noisy runs share what the first found of each sum, which takes longer than the sum
GRADIENT = "gradient of "  # starts the name of each gradient
OF_A_WEIGHT = f"{GRADIENT}self."
LONGEST_ROW = 256  # beyond it, a row's error in bfloat16 would hide a gradient of ordinary size

# Runs the reference from its first state, with its own calls inside the context given; returns its tensors by name.
Run = Callable[[AbstractContextManager[object]], dict[str, Tensor]]


@dataclass(frozen=True)
class Band:
    """Where one output may lie. All tensors but `own` are float64."""

    own: Tensor  # the reference's result as written
    exact: Tensor
    sigma: Tensor
    free: Tensor  # not judged: honest runs disagree here beyond any sigma
    tags: Tensor | None  # for picked indices, the pick and slot of each
    stray: Tensor | None = None  # the farthest noisy run, in sigmas of the other runs

    @property
    def discrete(self) -> bool:
        return is_discrete(self.own.dtype)


class Truth:
    """The reference as written, and in float64. With `steering`, as if its picks had chosen those indices.

    `unreached` are the gradients that no upstream gradient flows into.
    """

    def __init__(self, run: Run, steering: Mapping[int, Tensor] | None = None, unreached: Collection[str] = ()) -> None:
        self.run, self.steering, self.unreached = run, steering or {}, unreached
        mode = Exact(self.steering)
        with unfused():
            followed = run(mode)
        self.own = followed if steering else _as_written(run, followed)
        self.followed = {name: t for name, t in followed.items() if not is_inexact(t)}
        self.exact = {name: _exact_value(t, mode) for name, t in followed.items()}
        tagged = {name: tags for name, t in followed.items() if (tags := mode.tags.get(t)) is not None}
        self.tags = _some({name: tags * (tags < ops.COMPUTED) for name, tags in tagged.items()})
        self.computed_tags = _some({name: (tags - ops.COMPUTED).clamp(min=0) for name, tags in tagged.items()})
        self.edges, self.picks, self.opaque, self.ambiguous = mode.edges, mode.picks, mode.opaque, mode.ambiguous
        # Matrix units take their operands in the problem's 16-bit dtype: flash attention rounds its probabilities so.
        self.half = next((half for half in (BF16, FP16) if half.dtype in mode.dtypes), None)
        self.has_fp8 = any(map(is_fp8, mode.dtypes))
        # Between narrower inputs and outputs, float64 only makes the reference accurate.
        upcasts = {is_double(dtype) for dtype in mode.dtypes} == {True, False} and not mode.given_doubles
        self.upcasts = upcasts and not any(is_double(t.dtype) for t in followed.values())


def _some(tagged: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tags for name, tags in tagged.items() if (tags >= ops.TAG_STRIDE).any()}


def _as_written(run: Run, followed: dict[str, Tensor]) -> dict[str, Tensor]:
    try:
        own = run(nullcontext())
    except RuntimeError:  # on some devices a fused path does not work at all
        with unfused():
            own = run(nullcontext())
    return {name: own[name] if name in own and own[name].shape == t.shape else t for name, t in followed.items()}


def _exact_value(tensor: Tensor, mode: Exact) -> Tensor:
    if not is_inexact(tensor):
        return as_real(tensor)
    wide = mode.load(tensor).clone()
    nearest = as_real(rounded(wide, tensor.dtype))
    if math.isfinite(nearest.detach().sum()):
        return as_real(wide)
    return torch.where(nearest.isinf(), nearest, as_real(wide))  # too large for its dtype: infinity is the right answer


class Envelope:
    """The bands of one truth under one arithmetic. Noisy runs are made only when asked for."""

    def __init__(self, truth: Truth, arithmetic: Arithmetic, seed: int) -> None:
        self.truth, self.asked, self.seed = truth, arithmetic, seed
        arithmetic = replace(arithmetic, single=truth.upcasts)
        self.arithmetic = arithmetic.with_operands(truth.half) if truth.half else arithmetic
        self.margins: dict[int, Tensor] = {}
        self.spreads: dict[str, Spread] = {}
        self._bands = {0: {name: self._floor(name) for name in truth.exact}}

    def bands(self, runs: int) -> dict[str, Band]:
        """The bands after that many noisy runs, an even number; with none, the rounding of the result alone."""
        if runs not in self._bands:
            if runs < max(self._bands) or not self.spreads:
                self.spreads = {name: Spread(exact) for name, exact in self.truth.exact.items()}
            self.sample(runs)
            bands = {name: self._widened(b, self.spreads[name]) for name, b in self._bands[0].items()}
            self._bands[runs] = widened(bands, self.truth.unreached)
        return self._bands[runs]

    @property
    def runs(self) -> int:
        """The most that any band has been made from."""
        return max(self._bands)

    def sample(self, runs: int) -> None:
        """Bring `spreads` and `margins`, which are all that noisy runs leave, up to that many runs."""
        done, sums = next(iter(self.spreads.values())).runs, Sums()
        if done < runs and done % SHARING_RUNS:  # a band must not depend on which were asked for before it
            self._noisy(done - done % SHARING_RUNS, sums)
        for number in range(done, runs):
            noisy = self._noisy(number, sums := sums if number % SHARING_RUNS else Sums())
            for name, spread in self.spreads.items():
                spread.add(as_real(noisy[name]) if name in noisy else torch.empty(0, 0))

    def margin(self, pick: ops.Pick) -> Tensor:
        """How far each of a pick's scores may be off; zero until a noisy run has been made."""
        if pick.edge not in self.margins:
            return torch.zeros_like(pick.scores, dtype=torch.float64)
        return ops.as_rows(self.margins[pick.edge], pick.axis)

    def steered(self, steering: Mapping[int, Tensor]) -> "Envelope":
        truth = Truth(self.truth.run, {**self.truth.steering, **steering}, self.truth.unreached)
        return Envelope(truth, self.asked, self.seed)

    def opposites(self) -> list[dict[str, Tensor]]:
        """The outputs of two noisy runs, in which whatever has a direction goes one way and the other."""
        return [self._noisy(number, Sums()) for number in range(2)]

    def _noisy(self, number: int, sums: Sums) -> dict[str, Tensor]:
        truth, noise = self.truth, Noise(self.seed, number)
        with unfused():
            return truth.run(Noisy(noise, self.arithmetic, truth.edges, self.margins, truth.steering, sums))

    def _floor(self, name: str) -> Band:
        own, exact = self.truth.own[name], self.truth.exact[name]
        free = is_finite(as_real(own)) ^ is_finite(exact)  # the reference itself overflows here
        if is_discrete(own.dtype):
            return Band(own, exact, torch.zeros_like(exact), free, self.truth.tags.get(name))
        working = self.arithmetic.working
        eps = max(torch.finfo(own.dtype).eps, working.eps if working else 0.0)
        least = max(smallest_error(own.dtype), smallest_error(working.dtype) if working and working.dtype else 0.0)
        size = finite_part(exact).abs()
        size = size.amax(-1, keepdim=True).expand_as(exact) if own.is_complex() else size
        return Band(own, exact, (size * (eps / 2)).clamp(min=least), free, None)

    def _widened(self, floor: Band, spread: Spread) -> Band:
        variance, free = spread.variance(), floor.free | spread.unsettled
        if floor.discrete:  # exact wherever all runs agree; an index that was rearranged after its pick has no "near"
            unranked = bool(self.truth.picks) and not is_inexact(floor.own)
            return replace(floor, sigma=variance.sqrt(), free=free | (variance > 0) if unranked else free)
        least = torch.maximum(typical_variance(variance, floor.exact), floor.sigma.square())
        stray = (spread.largest / torch.maximum(spread.variance_without_largest(), least)).sqrt().float()
        sigma = torch.maximum(torch.maximum(variance, least).sqrt(), floor.sigma)
        return replace(floor, sigma=sigma, free=free, stray=finite_part(stray))


# A gradient that is zero throughout, such as that of a decay with nothing to decay.
#
# The reference gets there without rounding, or by cancelling terms of its own. A kernel may cancel larger ones: sums
# over rows of its other gradients. So the band is at least as wide as those make it. Where the reference has nothing to
# cancel, as behind `detach` or `sign`, only what a float32 accumulator could leave is allowed.


def widened(bands: dict[str, Band], unreached: Collection[str]) -> dict[str, Band]:
    gradients = {name: band for name, band in bands.items() if name.startswith(GRADIENT) and band.exact.numel()}
    zero = {name: band for name, band in gradients.items() if (band.exact.abs() <= band.sigma).all()}
    others = {name: band for name, band in gradients.items() if name not in zero}
    fine = {name: _in_float32(band) for name, band in others.items() if unreached}
    return bands | {n: _at_least(b, _sources(n, b, fine if n in unreached else others)) for n, b in zero.items()}


def _in_float32(band: Band) -> Band:
    return replace(band, sigma=band.sigma.minimum(band.exact.abs() * torch.finfo(torch.float32).eps))


def _sources(name: str, band: Band, others: dict[str, Band]) -> list[Band]:
    """A weight's gradient is a sum over the batch, and its error is as large as a whole gradient of an input."""
    if name.startswith(OF_A_WEIGHT) or band.exact.dim() < 2:  # it may be such a sum itself
        return list(others.values())
    inputs = (other for called, other in others.items() if not called.startswith(OF_A_WEIGHT))
    return [other for other in inputs if other.exact.dim() > 1 and len(other.exact) == len(band.exact)]


def _at_least(band: Band, sources: list[Band]) -> Band:
    if not sources or not math.isfinite(least := statistics.median_high(map(_row_error, sources))):
        return band
    return replace(band, sigma=band.sigma.clamp(min=least))


def _row_error(band: Band) -> float:
    terms = min(band.sigma.shape[-1], LONGEST_ROW) if band.sigma.dim() else 1
    return float(band.sigma.median()) * math.sqrt(terms)
