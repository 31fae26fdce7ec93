"""The oracle's answer about one call. Plain data, which the judge reads without torch."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from kernvet.core.result import Code, Mismatch

NAN_BYTE = 0xFF  # NaN in every floating format that has one; -1 or the maximum as an integer
FINITE_BYTE = 0x4B  # finite in every format: shows what max, min and comparisons hide of a NaN
JUNK_WORD = 0x7FEDBEEF  # a float32 NaN with a payload of its own; 16-bit elements alternate 0xbeef and 0x7fed
# Beyond this much rounding noise beside an output's size, a zeroed channel of a deep network goes unseen.
WIDEST_BLUR = 0.03
KERNELBENCH_FULL, KERNELBENCH_HALF = 1e-4, 1e-2  # its atol and rtol alike, for float32 and for narrower floats


class Standing(StrEnum):
    """Worst first."""

    OUTSIDE = "outside"
    UNCLEAR = "unclear"  # outside an envelope that cannot be trusted
    MARGINAL = "marginal"  # barely outside, as another valid algorithm can be
    INSIDE = "inside"


class Obstacle(StrEnum):
    """What keeps a test's own comparison from being judged."""

    NO_KERNEL = "no kernel"
    KERNELS = "kernels"
    EITHER = "either"
    CONSTANT = "constant"
    OUTSIDE = "outside"
    RANDOM = "random"
    MOVED = "moved"
    QUANTISED = "quantised"
    LOST = "lost"
    LARGE = "large"
    DIFFERS = "differs"


@dataclass(frozen=True)
class Sampled:
    """So many calls were held against the distribution of a random reference."""

    calls: int
    bias: float = 1.0  # the smallest, in a probability, that they would have shown


@dataclass(frozen=True)
class Comparison:
    standing: Standing
    score: float = 0.0  # the worst error, as a share of the allowance
    mismatches: tuple[Mismatch, ...] = ()
    reason: str = ""  # why it is unclear
    blur: dict[str, float] = field(default_factory=dict)  # by output: the size of the rounding noise beside its own
    zeros_pass: bool = False
    rival_passes: bool | None = None  # the right answer to other inputs would pass too; None if there is none
    probe: str | None = None  # the probe that the failure belongs to, if not the case's own
    overran: bool = False  # it wrote outside a tensor, which need not change any result
    strays: tuple[str, ...] = ()  # the elements that made it marginal
    fits: str | None = None  # a cheaper precision under which it would be inside
    looks_rounded: bool = False  # and its error is shown to be that precision's rounding, not a small slip
    part: str = ""  # where in the model it first goes wrong
    notes: tuple[str, ...] = ()
    gaps: tuple[tuple[Code, str], ...] = ()  # what the case asks about, and could not hold the candidate to
    digest: str = ""  # of the bits that were judged
    allclose: bool | None = None  # whether KernelBench's own rule holds, on one of the problem's own draws
    # Where the reference is random
    same_draws: bool = False  # it drew the reference's very numbers
    wants_sample: bool = False  # it is unclear only because this is one call
    loose: tuple[str, ...] = ()  # the floats that no envelope has judged
    astray: str = ""  # how those are off, if some draws of the reference's come close
    sampled: Sampled | None = None

    @property
    def holds(self) -> bool:
        return self.standing in (Standing.INSIDE, Standing.MARGINAL)

    @property
    def message(self) -> str:
        return self.reason or "; ".join(f"{mismatch.output}: {mismatch.message}" for mismatch in self.mismatches)

    @property
    def blurred(self) -> bool:
        return any(blur > WIDEST_BLUR for blur in self.blur.values())

    @property
    def behaves_like(self) -> str | None:
        return self.fits if self.looks_rounded else None

    def in_light_of(self, earlier_strays: Iterable[str]) -> "Comparison":
        """Rounding does not put the same element out of bounds on fresh draws."""
        again = self.standing is Standing.MARGINAL and not set(self.strays).isdisjoint(earlier_strays)
        return replace(self, standing=Standing.OUTSIDE) if again else self
