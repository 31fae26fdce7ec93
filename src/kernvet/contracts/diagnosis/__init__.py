"""Adds to a mismatch what it looks like, and its map."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Concatenate, ParamSpec
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kernvet.contracts.close import MAX_Z, Score
from kernvet.contracts.diagnosis import accumulator, looks
from kernvet.contracts.diagnosis.evidence import Evidence, Look
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band, Truth

ROWS, COLUMNS = 8, 48  # fits under a finding in an 80-column terminal
FULL = 9  # the digit of a cell in which every element is wrong
P = ParamSpec("P")


# What a mismatch looks like. A look is named only if undoing it leaves the output inside its limits.


def find(evidence: Evidence) -> Look | None:
    """What the wrong values are, and where; the word names the first, if both are known."""
    place, part = looks.confined(evidence) or (None, evidence)
    fill = looks.unwritten(evidence, evidence.wrong)
    if fill := fill if fill and evidence.rest_is_inside(evidence.wrong) else looks.zero(evidence):
        return Look(fill.word, f"{fill.sentence}; {place.sentence}") if place else fill
    if place is None:
        return looks.scaled(evidence) or looks.moved(evidence)
    if scale := looks.scaled(part):
        return Look(scale.word, f"{place.sentence}, where {scale.sentence}")
    return place


# The diagnosis of one mismatch.


@dataclass(frozen=True)
class _Seen:
    bits: Tensor
    width: float  # of the band: what held against a narrow one holds against a wider one
    told: Mismatch


# Replays, and the search for a precision that fits, ask about the same values many times.
_seen: WeakKeyDictionary[Truth, dict[str, _Seen]] = WeakKeyDictionary()
_wanted = ContextVar("diagnosis", default=True)


@contextmanager
def spared() -> Iterator[None]:
    """For failures that no one will read about: a diagnosis can run the reference dozens of times."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def _optional(diagnose: Callable[Concatenate[Mismatch, P], Mismatch]) -> Callable[Concatenate[Mismatch, P], Mismatch]:
    """A failure stands without its diagnosis, which may need memory or an op that the device lacks."""

    def tried(found: Mismatch, /, *args: P.args, **kwargs: P.kwargs) -> Mismatch:
        try:
            return diagnose(found, *args, **kwargs) if _wanted.get() else found
        except (RuntimeError, MemoryError):
            return found

    return tried


@_optional
def against_band(found: Mismatch, truth: Truth, band: Band, actual: Tensor, score: Score, allowance: float) -> Mismatch:
    limit = band.sigma * (MAX_Z * allowance)
    if band.tags is not None:  # picked indices have several right answers, so only what they hold can be told
        wrong = score.z.abs() > MAX_Z
        return _with(found, looks.unwritten(Evidence.of(actual, band.exact, limit), wrong), wrong)
    seen, width = _seen.setdefault(truth, {}), float(limit.sum())
    bits = actual.resolve_conj().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    last = seen.get(found.output)
    if last is None or not (last.width <= width and torch.equal(last.bits, bits)):
        evidence = Evidence.of(actual, band.exact, limit.masked_fill_(band.free, math.inf))
        look = find(evidence) or accumulator.accumulated(evidence, truth, found.output)
        last = seen[found.output] = _Seen(bits, width, _with(found, look, _elements(evidence)))
    return replace(found, **{name: getattr(last.told, name) for name in ("look", "pattern", "map", "map_axes")})


@_optional
def against_values(found: Mismatch, actual: Tensor, right: Tensor, limit: Tensor) -> Mismatch:
    evidence = Evidence.of(actual, right, limit)
    return _with(found, find(evidence), _elements(evidence))


def _elements(evidence: Evidence) -> Tensor:
    return evidence.wrong.any(-1) if evidence.raw.is_complex() else evidence.wrong


def _with(found: Mismatch, look: Look | None, wrong: Tensor) -> Mismatch:
    rows, axes = chart(wrong)
    found = replace(found, map=rows, map_axes=axes)
    return replace(found, look=look.word, pattern=look.sentence) if look else found


# Shrinks the mask of an output's wrong elements to a few rows of digits.


def chart(wrong: Tensor) -> tuple[tuple[str, ...], str]:
    """The map and its legend. Of more than two axes, it shows those along which the errors vary most."""
    if not 1 < int(wrong.sum()) < wrong.numel():
        return (), ""
    long = [axis for axis, length in enumerate(wrong.shape) if length > 1]
    shown = sorted(sorted(long, key=lambda axis: (_unevenness(wrong, axis), axis))[-2:])
    counts = _counts(wrong, shown).reshape(-1, wrong.shape[shown[-1]])
    cells, sizes = _binned(counts), _binned(torch.full_like(counts, wrong.numel() // counts.numel()))
    digits = torch.where(cells == sizes, FULL, ((FULL - 1) * cells + sizes - 1) // sizes)
    directions = zip(("down", "across")[-len(shown) :], shown, strict=True)
    legend = ", ".join(f"{way}: axis {axis} (0 to {wrong.shape[axis] - 1})" for way, axis in directions)
    return tuple("".join(map(str, row)) for row in digits.tolist()), legend


def _counts(wrong: Tensor, kept: list[int]) -> Tensor:
    others = [axis for axis in range(wrong.dim()) if axis not in kept]
    return wrong.sum(others) if others else wrong.long()


def _unevenness(wrong: Tensor, axis: int) -> float:
    """How much the share of wrong elements varies along an axis, beyond what scattering them would give."""
    each = wrong.numel() / wrong.shape[axis]
    share = _counts(wrong, [axis]).double() / each
    return max(0.0, float(share.var(correction=0) - 2 * share.mean() * (1 - share.mean()) / each))


def _binned(counts: Tensor) -> Tensor:
    for axis, most in ((1, COLUMNS), (0, ROWS)):
        length = counts.shape[axis]
        bins = torch.arange(length, device=counts.device) * min(most, length) // length
        counts = torch.zeros_like(counts.narrow(axis, 0, min(most, length))).index_add_(axis, bins, counts)
    return counts
