"""What an audit comes to, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from kernvet.results import Result

Cuts = Mapping[str, Mapping[str, int]]  # for each size that was cut, "given" and "used"


class Fate(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    UNSURE = "inconclusive"


@dataclass(frozen=True)
class Tried:
    """One shortcut, under the harness's rule and under `check`."""

    name: str
    harness: Fate
    error: float  # as a share of the harness's tolerance
    kernvet: Fate
    caught_by: str | None = None  # the case
    no_effect: bool = False  # the formula cancels what it leaves out, so it is no weakness


@dataclass(frozen=True)
class Harness:
    name: str  # "KernelBench", or "allclose" for a tolerance of the user's
    atol: float
    rtol: float
    draws: int
    reduced: Cuts | None = None


@dataclass(frozen=True)
class Audit(Result):
    """`fragile` if only the harness is fooled; `wrong` if `check` does not catch the shortcut either."""

    harness: Harness | None = None
    shortcuts: tuple[Tried, ...] = ()
