"""Rounding that a kernel adds by fusing neighbouring ops, which no rule for a single op can see."""

import math

import torch
from torch import Tensor

from kernvet.numerics.formats import Format, roundoff
from kernvet.numerics.noise import DITHER, Noise
from kernvet.numerics.ops import Op
from kernvet.numerics.rules import Sum, walk
from kernvet.numerics.storages import ByStorage


class Fusions:
    """Remembers, by storage, what made a tensor, and adds to the op that reads it."""

    def __init__(self, noise: Noise, operand: Format | None) -> None:
        self.noise, self.operand = noise, operand
        self._products = ByStorage()  # whether a broadcast product is an outer one
        self._chains = ByStorage()  # how many terms a sum has added
        self._terms = ByStorage()  # the norm of a matrix product's terms, if its operands took no rounding

    def is_product(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._products

    def summed(self, result: Tensor, found: Sum | None) -> None:
        self._chains[result.untyped_storage()] = found.chain if found else 0.0
        if found and found.unrounded_terms is not None:
            self._keep_terms(result, found.unrounded_terms)

    def before(self, op: Op, reads: list[Tensor], result: Tensor) -> Op:
        name = op.signature.name
        if name == "mul" and _is_broadcast(reads):
            self._products[result.untyped_storage()] = result.numel() > max(tensor.numel() for tensor in reads)
        if len(reads) != len(op.floats):
            return op
        if name == "_to_copy" and (terms := self._terms_of(reads[0])) is not None:
            self._keep_terms(result, terms)
        if name in ("add", "sub") and len(reads) == 2:
            op = self._into_accumulator(op, reads)
        if name in ("mul", "div", "add", "sub") and self.operand:
            op = op.but({n: self._scaled_early(op, op[n], t) for n, t in zip(op.floats, reads, strict=True)})
        return op

    def _into_accumulator(self, op: Op, reads: list[Tensor]) -> Op:
        """A kernel may start its accumulator at what the reference adds afterwards, and round that at every step."""
        chains = [self._chains.get(tensor.untyped_storage(), 0.0) for tensor in reads]
        if not any(chains):
            return op
        name = op.floats[chains.index(min(chains))]
        addend = op[name].expand_as(torch.broadcast_tensors(*reads)[0])
        return op.but({name: self.noise.shake(addend, addend.abs() * (walk(max(chains)) * roundoff(op.dtype)))})

    def _scaled_early(self, op: Op, value: Tensor, tensor: Tensor) -> Tensor:
        """A kernel may fold a product's scale, or a recurrence's decay, into an operand, and round that operand."""
        assert self.operand is not None
        storage, adds = tensor.untyped_storage(), op.signature.name in ("add", "sub")
        terms = self._terms_of(tensor)
        if adds:  # only an outer product, which is one step of a recurrence
            is_outer = self._products.get(storage) or (terms is not None and self._chains.get(storage) == 1)
            terms = value.abs() if is_outer else None
        return value if terms is None else self.noise.shake(value, terms * (DITHER * self.operand.eps / math.sqrt(3)))

    def _keep_terms(self, tensor: Tensor, terms: Tensor) -> None:
        if tensor.nbytes == tensor.untyped_storage().nbytes():
            laid_out = terms.new_empty_strided(tensor.shape, tensor.stride())
            self._terms[tensor.untyped_storage()] = (tensor.dtype, laid_out.copy_(terms))

    def _terms_of(self, tensor: Tensor) -> Tensor | None:
        dtype, terms = self._terms.get(tensor.untyped_storage(), (None, None))
        return (
            terms.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()) if dtype == tensor.dtype else None
        )


def _is_broadcast(factors: list[Tensor]) -> bool:
    """Whether one factor is reused along an axis of the other, as the factors of a matrix product are."""
    return len(factors) == 2 and factors[0].shape != factors[1].shape and min(f.numel() for f in factors) > 1
