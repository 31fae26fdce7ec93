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

from kernvet.contracts import errormap, looks
from kernvet.contracts.close import MAX_Z, Score
from kernvet.contracts.looks import accumulator, fills
from kernvet.contracts.looks.evidence import Evidence, Look
from kernvet.numerics.envelope import Band, Truth
from kernvet.results import Mismatch

P = ParamSpec("P")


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
        return _with(found, fills.unwritten(Evidence.of(actual, band.exact, limit), wrong), wrong)
    seen, width = _seen.setdefault(truth, {}), float(limit.sum())
    bits = actual.resolve_conj().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    last = seen.get(found.output)
    if last is None or not (last.width <= width and torch.equal(last.bits, bits)):
        evidence = Evidence.of(actual, band.exact, limit.masked_fill_(band.free, math.inf))
        look = looks.find(evidence) or accumulator.accumulated(evidence, truth, found.output)
        last = seen[found.output] = _Seen(bits, width, _with(found, look, _elements(evidence)))
    return replace(found, **{name: getattr(last.told, name) for name in ("look", "pattern", "map", "map_axes")})


@_optional
def against_values(found: Mismatch, actual: Tensor, right: Tensor, limit: Tensor) -> Mismatch:
    evidence = Evidence.of(actual, right, limit)
    return _with(found, looks.find(evidence), _elements(evidence))


def _elements(evidence: Evidence) -> Tensor:
    return evidence.wrong.any(-1) if evidence.raw.is_complex() else evidence.wrong


def _with(found: Mismatch, look: Look | None, wrong: Tensor) -> Mismatch:
    rows, axes = errormap.chart(wrong)
    found = replace(found, map=rows, map_axes=axes)
    return replace(found, look=look.word, pattern=look.sentence) if look else found
