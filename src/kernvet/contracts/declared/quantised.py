"""Codes, packed or not, with a scale for each block.

The codes are unpacked and judged by the envelope, which knows where a rounding may go either way. A block that spells
the same values with another scale is first brought to the reference's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernvet.contracts.declared.blocks import Blocks
from kernvet.contracts.declared.codebooks import FIELD_BITS, FORMATS, Codebook, Packed
from kernvet.contracts.declared.terms import Contract, Misfit, Subject, Tensors, Terms, counted, first_index
from kernvet.contracts.structure import kind
from kernvet.numerics.edges import Edge
from kernvet.numerics.formats import Arithmetic, finite_part, is_discrete, is_inexact
from kernvet.results import Mismatch

TIE = 2.0**-22  # relative: moves a float32 off a tie
FEW_LEVELS = 16  # what four bits hold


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
