"""Codes with a scale for each block, held against the reference's."""

import torch
from torch import Tensor

from kernvet.contracts.declared.codebooks import Codebook, Exponents
from kernvet.contracts.declared.terms import Misfit
from kernvet.contracts.structure import kind
from kernvet.numerics.formats import is_discrete

SAME_VALUE = 2.0**-40  # relative: what dividing and multiplying in float64 leaves, and far below any code's step
OCTAVE = 2**0.5  # a ratio beyond this is nearer to two than to one
LEAST_PEAK = 4  # in a block of smaller codes, one that rounds the other way can change the whole by that ratio
SAME_PATTERN = 0.9  # the cosine between two blocks that are more than rounding noise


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
