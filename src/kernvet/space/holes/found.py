"""What the search for holes returns: plain data."""

from dataclasses import dataclass
from typing import Any

Combination = dict[str, Any]  # from knob to a spelled value, "low", "high", "interior" or ABSENT

ABSENT = "absent"  # stands for every value of a knob that has no default, where the suites that could draw it lack it


@dataclass(frozen=True)
class Cause:
    """Holes that one change to one suite would fill. That suite draws each of them but for `knob`."""

    suite: str
    knob: str
    fault: str  # what the suite does now: "has no knob sink"
    change: str  # what would fill the holes: "add the knob sink, with True"
    holes: tuple[Combination, ...]
    beside: tuple[Combination, ...] = ()  # for an absent knob, which is one hole: all that it is never drawn with


@dataclass(frozen=True)
class Holes:
    family: str
    suites: tuple[str, ...]
    strength: int
    causes: tuple[Cause, ...]  # the one that fills most first; each hole is under one
    drawn: int  # combinations of `strength` knobs that some suite can draw
    invalid: int  # smallest combinations that no suite draws and a `where` or a dependent knob rules out
    absent: dict[str, tuple[str, ...]]  # for each knob without a default, the suites that lack it
    undecided: tuple[Combination, ...]  # taken as invalid: the search for a valid config gave up

    @property
    def holes(self) -> list[Combination]:
        return [hole for cause in self.causes for hole in cause.holes]
