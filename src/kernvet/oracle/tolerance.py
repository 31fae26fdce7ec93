"""Measures the `allclose` tolerance that each output of a problem needs."""

import linecache
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.contracts.advice import Need, Room, Source, Tolerance
from kernvet.contracts.close import MAX_Z
from kernvet.contracts.compare import ALL_RUNS, FIRST_RUNS
from kernvet.contracts.comparison import WIDEST_BLUR
from kernvet.numerics import sources
from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.formats import CHEAPER, as_real, cheaper_than, finite_part, widest
from kernvet.numerics.noisy import Noisy
from kernvet.numerics.rules import Noise
from kernvet.numerics.shadow import unfused
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made
from kernvet.oracle.requests import Needs

RTOLS = 24  # tried between the least that any element needs and the most
LOOSEST_RTOL = 0.5  # beyond this a relative tolerance says nothing, and the rest is left to atol
NEAR_BEST = 1.05  # of the pairs this close to the tightest, the most relative one holds best on larger values
SMALLEST_SHARE = 0.1  # of the values: what these need, a value that cancels to zero on another draw needs too
FEW_SIGNS = 12  # fewer values than this may have one sign by chance
DIGITS = 2
# Sigmas between an honest kernel and the reference's own result. That is two units in the last place where only
# the result is rounded, and about three times what the corpus's correct kernels use.
HONEST_Z = 4.0
FLIP = 32.0  # times the usual relative sigma: an element this loose sits behind a discontinuity that may flip
LEAST_DRAWS, MOST_DRAWS = 2, 12  # one says nothing of the next, and each costs an envelope
WANTED_ELEMENTS = 512  # over all draws: a small output needs more draws to show how its values vary
SIMULATED_RUNS = 2  # a draw: a pair, which takes both sides of what has two
LEAST_SHARE = 0.01  # an op with less is not listed

INDICES = "these are indices, and a tie has several right answers. Compare the scores that they point at"
DISCRETE = "its values are discrete. Compare them exactly"
FLIPPING = "its values are discrete, and honest rounding can change {share:.2g}% of them. The others must be equal"
NEAR_TIES = "the reference rounds, compares or picks computed values: no tolerance covers what a near tie decides"


# Fits `atol + rtol * |value|` over the errors that some elements need room for.


def tightest(sizes: Tensor, needs: Tensor, least_rtol: float, *, crosses_zero: bool) -> tuple[float, float]:
    """The (atol, rtol) that covers every need and allows least on average. Both tensors are flat and finite."""
    least_atol = 0.0
    if crosses_zero:
        small = sizes.kthvalue(math.ceil(len(sizes) * SMALLEST_SHARE)).values
        least_atol = float(needs[sizes <= small].max())
    least_rtol = min(least_rtol, LOOSEST_RTOL)
    most_rtol = float((needs / sizes).nan_to_num(0.0, 0.0).max().clamp(least_rtol, LOOSEST_RTOL))
    rtols = torch.logspace(math.log10(least_rtol), math.log10(most_rtol), RTOLS, dtype=torch.float64).tolist()
    pairs = [(max(least_atol, float((needs - rtol * sizes).max())), rtol) for rtol in map(_rounded_up, rtols)]
    typical = float(sizes.mean())
    best = min(atol + rtol * typical for atol, rtol in pairs)
    atol, rtol = [(atol, rtol) for atol, rtol in pairs if atol + rtol * typical <= NEAR_BEST * best][-1]
    return _rounded_up(atol), rtol


def _rounded_up(value: float) -> float:
    nearest = float(f"{value:.{DIGITS - 1}e}")
    if nearest >= value:
        return nearest
    return float(f"{nearest + 10.0 ** (math.floor(math.log10(nearest)) - DIGITS + 1):.{DIGITS - 1}e}")


# One output over several draws: the room that honest rounding needs, and what a pair does to it.


@dataclass
class Draws:
    """Flat tensors on the host, one a draw, of the elements that are finite and judged."""

    discontinuous: bool  # the reference rounds, compares or picks values that have rounding in them
    sizes: list[Tensor] = field(default_factory=list)
    needs: list[Tensor] = field(default_factory=list)
    exact_gaps: list[Tensor] = field(default_factory=list)
    # By precision, None for the allowed one: each simulated run's sizes, and its distances from the reference's own.
    runs: dict[str | None, list[tuple[Tensor, Tensor]]] = field(default_factory=lambda: defaultdict(list))
    signs: set[bool] = field(default_factory=set)
    eps: float = 0.0
    elements: int = 0
    flips: int = 0
    has_nan: bool = False
    _kept: Tensor | None = None

    def add(self, band: Band) -> None:
        own, real = band.own.to(widest(band.own.dtype)), as_real(band.own)
        sigma, free, exact = band.sigma, band.free, band.exact
        if own.is_complex():
            sigma, free, exact = sigma.norm(dim=-1), free.any(-1), torch.view_as_complex(exact.contiguous())
        kept = own.isfinite() & exact.isfinite() & ~free
        if self.discontinuous and kept.any():
            looseness = finite_part(sigma / (own.abs() + own[kept].abs().mean()))
            flips = kept & (looseness > FLIP * max(float(looseness[kept].median()), torch.finfo(band.own.dtype).eps))
            kept, self.flips = kept & ~flips, self.flips + int(flips.sum())
        self._kept, self.elements = kept, self.elements + own.numel()
        self.eps, self.has_nan = torch.finfo(band.own.dtype).eps, self.has_nan or bool(own.isnan().any())
        self.signs |= {sign for sign, some in ((True, real > 0), (False, real < 0)) if some.any()}
        # Where the reference's own result is far off, as some of torch's 16-bit kernels are, so is the comparison.
        own_error = (own - exact).abs()[kept]
        excess = max(1.0, float((own_error / sigma[kept]).max()) / (MAX_Z / 2)) if kept.any() else 1.0
        self.sizes.append(own.abs()[kept].cpu())
        self.needs.append((HONEST_Z * excess * sigma[kept]).cpu())
        self.exact_gaps.append(self._gaps(exact.to(band.own.dtype), band.own))

    def add_run(self, precision: str | None, result: Tensor, own: Tensor) -> None:
        """A simulated kernel's result for the draw that was added last."""
        if result.shape != own.shape:
            return
        gaps = self._gaps(result, own)
        if precision is None:
            flips = (gaps > FLIP / HONEST_Z * self.needs[-1]) & self.discontinuous
            gaps, self.flips = gaps.masked_fill(flips, 0.0), self.flips + int(flips.sum())
            self.needs[-1] = torch.maximum(self.needs[-1], finite_part(gaps))
        self.runs[precision].append((self.sizes[-1], gaps))

    def _gaps(self, result: Tensor, own: Tensor) -> Tensor:
        return (result.to(widest(own.dtype)) - own.to(widest(own.dtype))).abs()[self._kept].cpu()

    @cached_property
    def all_sizes(self) -> Tensor:
        return torch.cat(self.sizes)

    def needed(self) -> tuple[float, float]:
        least_rtol = HONEST_Z * self.eps / 2
        crosses_zero = len(self.signs) > 1 or len(self.all_sizes) < FEW_SIGNS
        return tightest(self.all_sizes, torch.cat(self.needs), least_rtol, crosses_zero=crosses_zero)

    def under(self, atol: float, rtol: float) -> Tolerance:
        def passes(sizes: Tensor, gaps: Tensor) -> bool:
            return bool((gaps <= atol + rtol * sizes).all())

        sizes, honest = self.all_sizes, self.runs[None]
        failed, exact_fails = sum(not passes(*run) for run in honest), not passes(sizes, torch.cat(self.exact_gaps))
        room = Room.ENOUGH if passes(sizes, torch.cat(self.needs)) else Room.NARROW
        could_be_zero = sizes[sizes > 0] <= atol + rtol * sizes[sizes > 0]
        return Tolerance(
            atol=atol,
            rtol=rtol,
            room=Room.TOO_TIGHT if failed or exact_fails else room,
            honest_failed=failed,
            honest_runs=len(honest),
            exact_fails=exact_fails,
            factor=rtol + atol / float(sizes.max()) if sizes.any() else None,
            offset=atol + rtol * float(sizes.min()),
            zero_share=float(could_be_zero.double().mean()) if sizes.any() else 0.0,
            zeros_pass=bool(could_be_zero.all()),
            precisions=tuple(name for name, runs in self.runs.items() if name and all(passes(*run) for run in runs)),
        )


def measure(cases: Cases, precision: str | None = None, tolerances: tuple[float, float] | None = None) -> Needs:
    if cases.random:
        return Needs(reason=cases.grounds.random)
    first = cases.own
    bands = first.envelope(precision).bands(ALL_RUNS)
    discontinuous = any(edge.error.any() for edge in first.truth.edges)
    draws = {name: Draws(discontinuous) for name, band in bands.items() if not band.discrete and band.exact.numel()}
    fewest = min((bands[name].exact.numel() for name in draws), default=0)
    count = min(MOST_DRAWS, max(LEAST_DRAWS, math.ceil(WANTED_ELEMENTS / fewest))) if draws else 1
    for number in range(count if draws else 0):
        made = cases.given(number)
        _add(draws, made, precision, FIRST_RUNS if number else ALL_RUNS, cheaper=number < LEAST_DRAWS)
    path = os.path.abspath(cases.reference.problem.path)
    shares = sources.shares(first.envelope(precision), {name: bands[name] for name in draws}, path) if draws else {}
    needs = []
    for name, band in bands.items():
        kind, drawn = first.own.kinds[name], draws.get(name)
        if drawn is None or not len(drawn.all_sizes):
            needs.append(Need(name, kind, _why_not(band, name in first.truth.computed_tags)))
            continue
        given = drawn.under(*tolerances) if tolerances else None
        listed, notes = _sources(shares[name], path), tuple(_remarks(drawn, band, first))
        needs.append(Need(name, kind, None, drawn.under(*drawn.needed()), given, listed, notes))
    unseen_flips = [NEAR_TIES] if discontinuous and draws and not any(drawn.flips for drawn in draws.values()) else []
    return Needs(needs, count, [*unseen_flips, *_doubts(first)])


def _add(draws: dict[str, Draws], made: Made, precision: str | None, runs: int, *, cheaper: bool) -> None:
    envelope = made.envelope(precision)
    bands = {name: band for name, band in envelope.bands(runs).items() if name in draws}
    honest = [_simulated(envelope, number) for number in range(SIMULATED_RUNS)]
    for name, band in bands.items():
        draws[name].add(band)
        for run in honest:
            draws[name].add_run(None, run[name], band.own)
    for cheap in _cheaper(made, precision) if cheaper else ():
        for number, usual in enumerate(honest):
            run, dtype = _simulated(made.envelope(cheap), number), CHEAPER[cheap].dtype
            for name, band in bands.items():
                result = _through(run[name], dtype) if dtype else run[name]
                if not torch.equal(finite_part(result), finite_part(usual[name])):  # as TF32 is, without a product
                    draws[name].add_run(cheap, result, band.own)


def _through(result: Tensor, dtype: torch.dtype) -> Tensor:
    if result.is_complex():
        return torch.complex(_through(result.real, dtype), _through(result.imag, dtype))
    return result.to(dtype).to(result.dtype)


def _cheaper(made: Made, precision: str | None) -> list[str]:
    names = cheaper_than(precision)
    return [name for name in names if made.truth.half is None or CHEAPER[name].eps > made.truth.half.eps]


def _simulated(envelope: Envelope, number: int) -> dict[str, Tensor]:
    """One kernel's worth of rounding, other than any that the bands were made from."""
    with unfused():
        noise = Noise(envelope.seed, ALL_RUNS + number)
        return envelope.truth.run(Noisy(noise, envelope.arithmetic, envelope.truth.edges, {}, {}))


def _why_not(band: Band, computed_from_indices: bool) -> str:
    if band.tags is not None or computed_from_indices:
        return INDICES
    if not band.exact.numel() or not band.discrete:
        return "it has no finite values"
    share = float(((band.sigma > 0) | band.free).double().mean())
    return FLIPPING.format(share=100 * share) if share else DISCRETE


def _sources(shares: dict[sources.Site, float], path: str) -> tuple[Source, ...]:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return tuple(
        Source("cast" if op == "_to_copy" else op.strip("_"), share, line, linecache.getline(path, line or 0).strip())
        for (op, line), share in ranked
        if share >= LEAST_SHARE
    )


def _remarks(drawn: Draws, band: Band, made: Made) -> Iterator[str]:
    if drawn.flips:
        yield (
            f"{drawn.flips:,} of {drawn.elements:,} elements were left out: they depend on a rounding, comparison or"
            " pick that an honest kernel may decide the other way, and then it fails this tolerance"
        )
    if (blur := close.blur(band, bool(made.truth.edges))) > WIDEST_BLUR:
        yield f"rounding noise is {blur:.0%} of this output, so what passes honest kernels passes faults too"
    if drawn.has_nan:
        yield "the reference returns NaN: pass equal_nan=True"


def _doubts(made: Made) -> Iterator[str]:
    truth = made.truth
    yield from (f"{op} has no float64 form, so its rounding is a guess" for op in sorted(truth.opaque))
    yield from (f"{op} has several right answers, which no tolerance covers" for op in sorted(truth.ambiguous))
    if made.grounds.doubt:
        yield f"{made.grounds.doubt}, and that part's rounding is not counted"
