"""What `kernvet tolerance` finds. Plain data, which the judge reads without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Room(StrEnum):
    """What a pair leaves for honest rounding."""

    ENOUGH = "enough"
    NARROW = "narrow"  # less than is needed, though no honest run that was tried failed
    TOO_TIGHT = "too tight"


@dataclass(frozen=True)
class Tolerance:
    """An atol and an rtol, and what they do to one output. Shares are from 0 to 1."""

    atol: float
    rtol: float
    room: Room
    honest_failed: int  # simulated honest runs
    honest_runs: int
    exact_fails: bool  # so does the exact value, correctly rounded
    factor: float | None  # every value may be off by this share; None if all are zero
    offset: float
    zero_share: float  # of the elements that are not zero, those that could be
    zeros_pass: bool
    precisions: tuple[str, ...]  # the cheaper arithmetics that pass


@dataclass(frozen=True)
class Source:
    """An op, and its share of an output's rounding variance."""

    op: str
    share: float
    line: int | None = None  # in the problem file
    code: str = ""


@dataclass(frozen=True)
class Need:
    """One output. Where no tolerance is meaningful, `reason` says why."""

    output: str
    kind: str
    reason: str | None = None
    needed: Tolerance | None = None
    given: Tolerance | None = None
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Advice:
    problem: str
    seed: int
    mode: str
    precision: str | None = None
    outputs: tuple[Need, ...] = ()
    reason: str | None = None  # why nothing could be measured
    draws: int = 0
    notes: tuple[str, ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    reduced: Mapping[str, Mapping[str, int]] | None = None  # for each size that was cut, "given" and "used"
    platform: Mapping[str, str] = field(default_factory=dict)
