"""A case, with the manner in which it is put to the candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernvet.core.case import ONLY, Case


@dataclass(frozen=True)
class Question(Case):
    """Everything here but `enlarged` follows from the case's id, so that a replay puts the same question."""

    own: bool = False  # a failure is on the problem's own inputs; any other only makes the candidate fragile
    refusable: bool = False  # the candidate may raise
    enlarged: bool = False  # it gets little time, and running out of time or memory skips it
    fresh: bool = False  # the candidate is loaded and built anew for it
    reweighted: bool = False
    times: int = 1
    poison: str | None = None
    guarded: bool = False
    tentative: bool = False  # its inputs may break a promise, so a failure counts only if a new process is right
    traced: bool = False
    conduct: str | None = "inputs"  # what else the calls are held to; "all" includes where their results lie
    interpreter: Mapping[str, Any] = field(default_factory=dict, hash=False)  # its options
    steps: str = ""  # of a sequence, the only ones to take

    @property
    def id(self) -> str:
        return super().id + (ONLY + self.steps if self.steps else "")


FIRST = Question("given", "0", own=True, conduct=None)
