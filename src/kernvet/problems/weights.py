"""What a model's construction left behind, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernvet.core.protocol import Part


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


@dataclass(frozen=True)
class Weight:
    """A tensor that a model holds, or that it registered and then dropped after repacking it."""

    name: str
    shape: tuple[int, ...]
    digest: str  # of its values in order, whatever their shape and float dtype
    role: str  # parameter, buffer or attribute
    kept: bool
    random: bool  # it comes from a random draw
    constant: float | None  # the value, if it is a float tensor with only one
    sources: tuple[int, ...]  # the weights that it was computed from
    initial: str  # the digest of what was last drawn or filled into it, before any change in place
    folded: bool  # it was then changed in place, in a way that would follow other values
    floating: bool
    runs: tuple[tuple[float, int], ...]  # if it is made of a few constant slices, the value and the end of each
    axis: int  # along which those lie

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_learned(self) -> bool:
        """A checkpoint decides its value. Masks and tables are the model's own business."""
        return self.role == "parameter" or self.last_name in ("running_mean", "running_var")

    @property
    def starts_constant(self) -> bool:
        """As a norm's ones and zeros do, until training changes them."""
        return self.is_learned and self.constant is not None

    def shape_of(self, part: Part) -> tuple[int, ...]:
        """Without its axes of one element."""
        return squeezed([part.length if part.length and at == part.axis else n for at, n in enumerate(self.shape)])

    def constant_in(self, part: Part) -> float | None:
        if self.constant is not None or not part.length or part.axis != self.axis:
            return self.constant
        value, end = next((run for run in self.runs if run[1] > part.start), (None, 0))
        return value if part.start + part.length <= end else None


@dataclass(frozen=True)
class Link:
    """A part of the reference's weights, and the candidate's that gets its values."""

    ours: Part
    theirs: Part
    transposed: bool = False
    early: bool = False  # ahead of the constructor's changes in place


@dataclass(frozen=True)
class Inventory:
    weights: tuple[Weight, ...]  # in order of construction
    draws: frozenset[str]  # digests of the random tensors that the constructor drew
