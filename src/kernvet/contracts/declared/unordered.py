"""Outputs whose order along an axis is the kernel's own choice."""

from dataclasses import dataclass, replace

import torch

from kernvet.contracts.declared.terms import Contract, Misfit, Subject, Tensors, Terms
from kernvet.contracts.structure import kind
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import finite_part, is_inexact
from kernvet.results import Mismatch

REACHES = (1, 2, 4, 8)  # sigmas, up to the limit for one element, at which a value may overtake its neighbours


@dataclass(frozen=True, kw_only=True)
class Unordered(Contract):
    """Each row along `dim` holds the reference's values, inside the envelope, in an order of its own."""

    dim: int = -1

    def _terms(self, subject: Subject) -> Terms:
        return _Sorted(subject, self.dim)


class _Sorted(Terms):
    def __init__(self, subject: Subject, dim: int) -> None:
        super().__init__(subject)
        self._axes = {name: subject.axis("kv.Unordered", name, dim) for name in subject.own}
        for name, own in subject.own.items():
            if own.is_complex() or (is_inexact(own) and own.element_size() == 1):
                raise Misfit(f"kv.Unordered sorts the values, and {name} is {kind(own)}, which torch cannot sort")

    def recast(self, tensors: Tensors) -> Tensors:
        return {name: tensor.sort(self._axes[name]).values for name, tensor in tensors.items()}

    def band(self, name: str, band: Band) -> Band:
        """A loose value that overtakes tight ones moves each of them a place; one that may be anything moves all."""
        axis, sigma = self._axes[name], band.sigma
        for reach in (side * reach for reach in REACHES for side in (-1, 1)):
            moved = (band.exact + reach * band.sigma).sort(axis).values
            sigma = torch.maximum(sigma, finite_part((moved - band.exact) / reach))
        return replace(band, sigma=sigma, free=band.free.any(axis, keepdim=True).expand_as(band.free))

    def reworded(self, mismatch: Mismatch, actual: Tensors) -> Mismatch:
        if mismatch.index is None:
            return mismatch
        name, axis, index = mismatch.output, self._axes[mismatch.output], list(mismatch.index)
        index[axis] = int(actual[name].argsort(axis)[mismatch.index])
        message = f"with both sides sorted along axis {axis}, {mismatch.message}"
        return Mismatch(name, message, tuple(index), mismatch.exact, mismatch.actual, mismatch.allowed, mismatch.basis)
