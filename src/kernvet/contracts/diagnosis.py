"""Adds to a mismatch what it looks like, and its map."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate, ParamSpec

from torch import Tensor

from kernvet.contracts import errormap, looks
from kernvet.contracts.close import MAX_Z, Score
from kernvet.contracts.looks import accumulator, fills
from kernvet.contracts.looks.evidence import Evidence, Look
from kernvet.numerics.envelope import Band, Truth
from kernvet.results import Mismatch

P = ParamSpec("P")


def _optional(diagnose: Callable[Concatenate[Mismatch, P], Mismatch]) -> Callable[Concatenate[Mismatch, P], Mismatch]:
    """A failure stands without its diagnosis, which may need memory or an op that the device lacks."""

    def tried(found: Mismatch, /, *args: P.args, **kwargs: P.kwargs) -> Mismatch:
        try:
            return diagnose(found, *args, **kwargs)
        except (RuntimeError, MemoryError):
            return found

    return tried


@_optional
def against_band(found: Mismatch, truth: Truth, band: Band, actual: Tensor, score: Score, allowance: float) -> Mismatch:
    evidence = Evidence.of(actual, band.exact, (band.sigma * (MAX_Z * allowance)).masked_fill(band.free, math.inf))
    if band.tags is not None:  # picked indices have several right answers, so only what they hold can be told
        wrong = score.z.abs() > MAX_Z
        return _with(found, fills.unwritten(evidence, wrong), wrong)
    look = looks.find(evidence) or accumulator.accumulated(evidence, truth, found.output)
    return _with(found, look, _elements(evidence))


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
