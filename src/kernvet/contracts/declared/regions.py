"""Outputs that are judged element by element: wherever they are defined, or in any order along an axis."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernvet.contracts.close import HUGE, Region, kind, worst_index
from kernvet.contracts.declared import Contract, Misfit, Subject, Tensors, Terms, counted, require_callable
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import Arithmetic, as_real, equal_or_nan, finite_part, is_inexact

REACHES = (1, 2, 4, 8)  # sigmas, up to the limit for one element, at which a value may overtake its neighbours


@dataclass(frozen=True, kw_only=True)
class _Masked(Contract):
    where: Callable[..., Tensor] | None = None

    def __post_init__(self) -> None:
        if self.where is not None:
            require_callable(f"kv.{type(self).__name__}(where=)", self.where)


@dataclass(frozen=True, kw_only=True)
class Close(_Masked):
    """Inside the envelope. `where` gives a bool mask that broadcasts to the output; anything may stand outside it."""

    def _terms(self, subject: Subject) -> Terms:
        return _Within(subject, "kv.Close(where=)", self.where)


@dataclass(frozen=True, kw_only=True)
class Exact(_Masked):
    """Equal to the reference's own result, under `where` if given. NaN equals NaN, and -0 equals 0."""

    def _terms(self, subject: Subject) -> Terms:
        return _Equal(subject, "kv.Exact(where=)", self.where)


class _Within(Terms):
    positional = True

    def __init__(self, subject: Subject, what: str, where: Callable[..., Tensor] | None) -> None:
        super().__init__(subject)
        mask = subject.ask(what, where) if where else None
        self._masks = {} if mask is None else {name: _fitted(what, mask, name, t) for name, t in subject.own.items()}
        for name in (name for name, fitted in self._masks.items() if fitted.numel() and not fitted.any()):
            self.void = f"{what} leaves no element of {name} defined; these inputs prove nothing"

    def defined(self, name: str) -> Tensor | None:
        return self._masks.get(name)

    def band(self, name: str, band: Band) -> Band:
        if (mask := self.defined(name)) is None:
            return band
        mask = mask[..., None].expand_as(band.exact) if band.own.is_complex() else mask
        return Region(**vars(band), defined=mask) if mask.shape == band.exact.shape else band


def _fitted(what: str, mask: Tensor, name: str, output: Tensor) -> Tensor:
    """Fewer axes are refused: a [batch, length] mask must not quietly land on [length, width] when those are equal."""
    lengths = zip(mask.shape, output.shape, strict=False)
    if mask.dtype != torch.bool or mask.dim() not in (0, output.dim()) or any(m not in (1, o) for m, o in lengths):
        advice = "Return a bool mask with the output's axes, each at its full length or 1"
        raise Misfit(f"{what} returned {kind(mask)}, and {name} is {kind(output)}. {advice}")
    return mask.to(output.device).expand_as(output)


class _Equal(_Within):
    apart = True

    def faults(self, actual: Tensors, arithmetic: Arithmetic) -> list[Mismatch]:
        found = []
        for name, own in self.subject.own.items():
            expected, got = as_real(own), as_real(actual[name])
            wrong = ~equal_or_nan(got, expected) if is_inexact(own) else actual[name] != own
            if (mask := self.defined(name)) is not None:
                wrong &= mask[..., None] if own.is_complex() else mask
            if wrong.any():
                at = worst_index((got - expected).abs().nan_to_num(HUGE, HUGE).masked_fill(~wrong, -1.0))
                message = f"{counted(wrong)} differ from the reference's"
                found.append(Mismatch(name, message, at, float(expected[at]), float(got[at]), 0.0, "kv.Exact"))
        return found


# Outputs whose order along an axis is the kernel's own choice.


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
