"""Codes, packed or not, with a scale for each block.

The codes are unpacked and judged by the envelope, which knows where a rounding may go either way. A block that spells
the same values with another scale is first brought to the reference's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernvet.contracts.close import kind
from kernvet.contracts.declared import Contract, Misfit, Subject, Tensors, Terms, counted, first_index
from kernvet.core.result import Mismatch
from kernvet.numerics.formats import Arithmetic, finite_part, is_discrete, is_inexact
from kernvet.numerics.spread import Edge

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# The value of each code.
FORMATS: dict[str, tuple[float, ...]] = {
    "int4": (*range(8), *range(-8, 0)),
    "uint4": tuple(range(16)),
    "fp4": (*E2M1, *(-value for value in E2M1)),
}
FIELD_BITS = {2: 1, 4: 2, 16: 4, 256: 8}  # by the number of codes: fields that fill a byte
EXPONENT_BIAS = 127  # of e8m0, the scale of the microscaling formats
SAME_VALUE = 2.0**-40  # relative: what dividing and multiplying in float64 leaves, and far below any code's step
OCTAVE = 2**0.5  # a ratio beyond this is nearer to two than to one
LEAST_PEAK = 4  # in a block of smaller codes, one that rounds the other way can change the whole by that ratio
SAME_PATTERN = 0.9  # the cosine between two blocks that are more than rounding noise
TIE = 2.0**-22  # relative: moves a float32 off a tie
FEW_LEVELS = 16  # what four bits hold


# What the codes and scales of a quantised output stand for.


class Codebook:
    """Codes that are their own values, as those of int8 and fp8 tensors are."""

    def unpacked(self, packed: Tensor) -> Tensor:
        """One element for each value, equal wherever the values are."""
        return packed

    def values(self, codes: Tensor) -> Tensor:
        return codes.double()

    def nearest(self, values: Tensor, like: Tensor) -> Tensor:
        return (values if like.is_floating_point() else values.round()).to(like.dtype)


class Packed(Codebook):
    """Fields of a few bits along the last axis, the lowest first. Unpacked, a code is the rank of its value."""

    def __init__(self, table: Sequence[float], device: torch.device) -> None:
        self.bits = FIELD_BITS[len(table)]
        self.levels, ranks = torch.tensor(table, dtype=torch.float64, device=device).unique(return_inverse=True)
        self.ranks = ranks.to(torch.int16)

    def unpacked(self, packed: Tensor) -> Tensor:
        shifts = torch.arange(0, 8 * packed.element_size(), self.bits, device=packed.device)
        return self.ranks[(packed.long()[..., None] >> shifts) & (2**self.bits - 1)].flatten(-2)

    def values(self, codes: Tensor) -> Tensor:
        return self.levels[codes.long()]

    def nearest(self, values: Tensor, like: Tensor) -> Tensor:
        return torch.bucketize(values.contiguous(), (self.levels[1:] + self.levels[:-1]) / 2).to(like.dtype)


class Exponents(Codebook):
    """Scales held as uint8."""

    def values(self, codes: Tensor) -> Tensor:
        return torch.exp2(codes.double() - EXPONENT_BIAS)

    def nearest(self, values: Tensor, like: Tensor) -> Tensor:
        return (values.log2().round() + EXPONENT_BIAS).nan_to_num(0.0).clamp(0, 255).to(like.dtype)


# Codes with a scale for each block, held against the reference's.


class Blocks:
    """All codes here are unpacked."""

    def __init__(self, book: Codebook, codes: Tensor, scales: Tensor, block: tuple[int, ...]) -> None:
        if not scales.is_floating_point() and scales.dtype != torch.uint8:
            raise Misfit(f"kv.Quantised takes float or uint8 scales, not {kind(scales)}")
        self.book, self.scale_book = book, Exponents() if scales.dtype == torch.uint8 else Codebook()
        self.codes, self.scales, self.owners = codes, scales, _owners(codes.shape, scales, block)

    def _each(self, values: Tensor, how: str = "sum") -> Tensor:
        totals = values.new_zeros(self.scales.numel()).scatter_reduce(0, self.owners.flatten(), values.flatten(), how)
        return totals.view(self.scales.shape)

    def _spread(self, by_block: Tensor) -> Tensor:
        return by_block.flatten()[self.owners]

    def _decoded(self, codes: Tensor, scales: Tensor) -> Tensor:
        return self.book.values(codes) * self._spread(self.scale_book.values(scales))

    def respelled(self, codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """The same values, spelled as nearly as possible as the reference spells them. Zeros have any scale."""
        codes, scales = self._rescaled(codes, scales)
        either = (self._decoded(codes, scales) != 0) | (self._decoded(self.codes, self.scales) != 0)
        zero = self._each(either.double()) == 0
        return torch.where(self._spread(zero), self.codes, codes), torch.where(zero, self.scales, scales)

    def _rescaled(self, codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """Move a factor from a block's scale to its codes, where that is exact and nearer the reference's scale."""
        values, own = self.book.values(codes), self.book.values(self.codes)
        scale, own_scale = self.scale_book.values(scales), self.scale_book.values(self.scales)
        factor = self._each(own.abs(), "amax") / self._each(values.abs(), "amax") * (scale * own_scale).sign()
        wanted = values * self._spread(factor)
        new_codes, new_scales = self.book.nearest(wanted, codes), self.scale_book.nearest(scale / factor, scales)
        sound = self._each((~_same(self.book.values(new_codes), wanted)).double()) == 0
        if is_discrete(scales.dtype):
            sound &= _same(self.scale_book.values(new_scales), scale / factor)
        sound &= (scale / factor - own_scale).abs() < (scale - own_scale).abs()
        return torch.where(self._spread(sound), new_codes, codes), torch.where(sound, new_scales, scales)

    def gains(self, codes: Tensor, scales: Tensor) -> Tensor:
        """For each block that decodes to the reference's times about two or more, or a half or less: that. Else 1."""
        got, own = self._decoded(codes, scales), self._decoded(self.codes, self.scales)
        both, theirs, ours = (self._each(product) for product in (got * own, got * got, own * own))
        wrong = (both > SAME_PATTERN * (theirs * ours).sqrt()) & ((both > OCTAVE * ours) | (OCTAVE * both < ours))
        wrong &= self._each(self.book.values(self.codes).abs(), "amax") >= LEAST_PEAK
        return torch.where(wrong, both / ours, 1.0)


def _owners(shape: torch.Size, scales: Tensor, block: tuple[int, ...]) -> Tensor:
    """For each value, the flat position of its scale."""
    counts = (*scales.shape, *[1] * (len(shape) - scales.dim()))
    guessed = [max(1, length // max(1, count)) for length, count in zip(shape, counts, strict=False)]
    sizes = [*guessed[: max(0, len(shape) - len(block))], *block]
    if len(sizes) != len(shape) or tuple(-(-n // size) for n, size in zip(shape, sizes, strict=True)) != counts:
        shapes = f"the codes hold {list(shape)} values, and the scales are {kind(scales)}"
        raise Misfit(f"kv.Quantised finds no scale for each block of {sizes}: {shapes}. Give the right block=")
    owners = torch.arange(scales.numel(), device=scales.device).view(counts)
    for axis, (length, size) in enumerate(zip(shape, sizes, strict=True)):
        owners = owners.index_select(axis, torch.arange(length, device=scales.device) // size)
    return owners


def _same(values: Tensor, wanted: Tensor) -> Tensor:
    return wanted.isfinite() & ((values - wanted).abs() <= SAME_VALUE * wanted.abs())


# The contract.


@dataclass(frozen=True, kw_only=True)
class Quantised(Contract):
    """For codes alone, or a tuple or dict whose first two tensors are codes and their scales.

    `format` is "int4", "uint4", "fp4" or the value of each code, for codes that are packed along the last axis; None is
    for int8 and fp8 tensors. `block` is how many values share a scale, along the last axes; by default, the shapes say.
    """

    format: str | Sequence[float] | None = None
    block: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        named = isinstance(self.format, str)
        if self.format is not None and (self.format not in FORMATS if named else len(self.format) not in FIELD_BITS):
            known = f"{', '.join(map(repr, FORMATS))}, or the values of {', '.join(map(str, FIELD_BITS))} codes"
            raise ValueError(f"kv.Quantised(format={self.format!r}) is no format. Use {known}.")
        if any(length < 1 for length in self._block):
            raise ValueError(f"kv.Quantised(block={self.block!r}): a block holds at least one value.")

    @property
    def _block(self) -> tuple[int, ...]:
        return (self.block,) if isinstance(self.block, int) else tuple(self.block or ())

    def _terms(self, subject: Subject) -> Terms:
        return _Decoded(subject, self)


class _Tie(Edge):
    """Goes either way at a tie, even where all that leads to it is exact, as a division by a power of two is."""

    def margin(self, noisy: Tensor) -> Tensor:
        return torch.maximum(super().margin(noisy), TIE * finite_part(self.exact).abs())


class _Decoded(Terms):
    def __init__(self, subject: Subject, contract: Quantised) -> None:
        super().__init__(subject)
        self.codes, self.scales, *_ = *subject.own, ""
        own, table = subject.own[self.codes], contract.format
        if not is_discrete(own.dtype) or own.dtype == torch.bool or not own.dim() or (table and is_inexact(own)):
            raise Misfit(f"kv.Quantised(format={table!r}) is for codes, and {self.codes} is {kind(own)}")
        self.book = Packed(FORMATS[table] if isinstance(table, str) else table, own.device) if table else Codebook()
        unpacked, scaled = self.book.unpacked(own), self.scales and own.numel()
        self.count = max(1, unpacked.numel())
        self.blocks = Blocks(self.book, unpacked, subject.own[self.scales], contract._block) if scaled else None

    def edge(self, edge: Edge) -> Edge:
        """Values that are rounded already lie on the edges of the step that encodes them, and must stay there."""
        exact = edge.exact
        if exact.numel() % self.count or torch.equal(exact.round(), exact) or len(exact.unique()) <= FEW_LEVELS:
            return edge
        return _Tie(exact, edge.error, edge.dtype)

    def recast(self, tensors: Tensors) -> Tensors:
        return {**tensors, self.codes: self.book.unpacked(tensors[self.codes])}

    def recast_candidate(self, tensors: Tensors) -> Tensors:
        recast = dict(self.recast(tensors))
        if self.blocks:
            recast[self.codes], recast[self.scales] = self.blocks.respelled(recast[self.codes], recast[self.scales])
        return recast

    def faults(self, actual: Tensors, arithmetic: Arithmetic) -> list[Mismatch]:
        """Where a scale may fall on either side of a power of two, both bands are wide. The codes must follow it."""
        if self.blocks is None:
            return []
        gains = self.blocks.gains(self.book.unpacked(actual[self.codes]), actual[self.scales])
        if not (wrong := gains != 1).any():
            return []
        at = first_index(wrong)
        message = f"{counted(wrong, 'blocks')} decode to other values, such as {gains[at]:.2g} times the reference's"
        exact, got = (float(self.blocks.scale_book.values(s[self.scales][at])) for s in (self.subject.own, actual))
        return [Mismatch(self.scales, message, at, exact, got)]

    def reworded(self, mismatch: Mismatch, actual: Tensors) -> Mismatch:
        if mismatch.output != self.codes or not isinstance(self.book, Packed) or mismatch.index is None:
            return mismatch
        exact, got = (float(self.book.levels[round(rank or 0)]) for rank in (mismatch.exact, mismatch.actual))
        allowed = None if mismatch.allowed else mismatch.allowed  # in ranks, which are not evenly spaced
        return replace(mismatch, message=f"unpacked, {mismatch.message}", exact=exact, actual=got, allowed=allowed)
