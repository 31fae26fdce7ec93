"""Measures the `allclose` tolerance that each output of a problem needs."""

import linecache
import math
import os
from collections.abc import Iterator
from dataclasses import asdict

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.contracts.advice import Need, Source
from kernvet.contracts.compare import ALL_RUNS, FIRST_RUNS
from kernvet.contracts.comparison import WIDEST_BLUR
from kernvet.numerics import sources
from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.formats import CHEAPER, cheaper_than, finite_part
from kernvet.numerics.noise import Noise
from kernvet.numerics.noisy import Noisy
from kernvet.numerics.shadow import unfused
from kernvet.oracle.advice.needs import Draws
from kernvet.oracle.cases import Cases
from kernvet.oracle.made import Made
from kernvet.runtime.channel import Message

LEAST_DRAWS, MOST_DRAWS = 2, 12  # one says nothing of the next, and each costs an envelope
WANTED_ELEMENTS = 512  # over all draws: a small output needs more draws to show how its values vary
SIMULATED_RUNS = 2  # a draw: a pair, which takes both sides of what has two
LEAST_SHARE = 0.01  # an op with less is not listed

INDICES = "these are indices, and a tie has several right answers. Compare the scores that they point at"
DISCRETE = "its values are discrete. Compare them exactly"
FLIPPING = "its values are discrete, and honest rounding can change {share:.2g}% of them. The others must be equal"
NEAR_TIES = "the reference rounds, compares or picks computed values: no tolerance covers what a near tie decides"


def measure(cases: Cases, precision: str | None = None, tolerances: list[float] | None = None) -> Message:
    if cases.random:
        return {"reason": cases.random}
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
    return {"outputs": [asdict(need) for need in needs], "draws": count, "notes": [*unseen_flips, *_doubts(first)]}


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
