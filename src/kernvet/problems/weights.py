"""What a model's construction left behind, as plain data."""

from dataclasses import dataclass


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


@dataclass(frozen=True)
class Inventory:
    weights: tuple[Weight, ...]  # in order of construction
    draws: frozenset[str]  # digests of the random tensors that the constructor drew
