"""A noisy run: one way in which an honest kernel could have rounded. It keeps nothing but the tensors themselves."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics import ops
from kernvet.numerics.families import Family
from kernvet.numerics.formats import Arithmetic, Format, finite_part, is_discrete, is_fp8, is_inexact, roundoff, widest
from kernvet.numerics.ops import Op, in_backward, signature
from kernvet.numerics.rules import DITHER, RULES, Noise, Rounding, Sum, walk
from kernvet.numerics.shadow import ByStorage, Shadow
from kernvet.numerics.spread import Edge, operands

TIE_BREAK = 2.0**-45  # relative: parts equal scores, and is far too small to reorder float32 ones
OPAQUE_ERROR = 2.0  # eps of its dtype, on the result of an op whose inside we cannot see
KEPT_ELEMENTS = 2**24  # of the sums that runs share


class Sums:
    """What one noisy run found of each sum, for the next runs: their values differ from its own by rounding alone."""

    def __init__(self) -> None:
        self._found: dict[object, Sum] = {}
        self._elements = 0

    def get(self, place: object) -> Sum | None:
        return self._found.get(place)

    def keep(self, place: object, found: Sum | None, elements: int) -> None:
        if found and place not in self._found and self._elements + elements <= KEPT_ELEMENTS:
            self._found[place] = found
            self._elements += elements


class Noisy(Shadow):
    def __init__(
        self,
        noise: Noise,
        arithmetic: Arithmetic,
        edges: list[Edge],
        margins: dict[int, Tensor],
        steering: Mapping[int, Tensor],
        sums: Sums | None = None,
    ) -> None:
        super().__init__()
        self.noise, self.arithmetic, self.edges, self.steering = noise, arithmetic, edges, steering
        self.margins = margins  # by edge; the first noisy run finds them and the others share them
        self._sums = sums
        self._edges_passed = self._picks_passed = self._rules_passed = 0
        self._fusions = Fusions(noise, arithmetic.matmul)

    def load(self, tensor: Tensor) -> Tensor:
        return tensor.to(widest(tensor.dtype), copy=True)

    def compute(self, op: Op, family: Family, reads: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        op.dtype = self.arithmetic.computes_in(op.dtype)
        fp8_factors = self._fusions.fp8_factors(op, family, reads, results[0])
        if family not in (Family.MOVE, Family.MATMUL, Family.CONV) and (working := self.arithmetic.working):
            op = op.but({name: self.noise.through(op[name], working) for name in op.floats})  # products do their own
        if family is Family.PICK:
            return self._pick(op)
        if family in (Family.STEP, Family.COMPARE):
            pinned = {n: self._pin(x, self.noise.opposed(x).sign()) for n, x in operands(op, family).items()}
            return op.but(pinned).run()
        op = self._fusions.before(op, reads, results[0])
        if family not in RULES or not op.floats or not is_inexact(results[0]) or not results[0].numel():
            return op.run()
        # A backward pass may have saved either factor of its terms in the problem's 16-bit dtype.
        of_products = family is Family.SUM and (self._fusions.is_product(reads[0]) or in_backward())
        return self._by_rule(
            op, family, results[0], of_products, fp8_factors > 1 and family in (Family.MATMUL, Family.CONV)
        )

    def _by_rule(self, op: Op, family: Family, result: Tensor, of_products: bool, of_fp8: bool) -> list[Tensor]:
        self._rules_passed += 1
        place = self._rules_passed, op.signature.name, result.shape  # `.item()` may have sent this run another way
        # A tie or a flip can put other rows in one shape, as when tokens are sorted by expert.
        sums = None if self._edges_passed or self._picks_passed else self._sums
        rounding = Rounding(self.noise, self.arithmetic, of_products, of_fp8, sums.get(place) if sums else None)
        values = RULES[family](op, family, rounding)
        if sums:
            sums.keep(place, rounding.sum, result.numel())
        self._fusions.summed(result, rounding.sum)
        return values

    def store(self, tensor: Tensor, value: Tensor, family: Family) -> None:
        if family is not Family.MOVE and not is_discrete(tensor.dtype):
            value = self.noise.dither(value.to(widest(tensor.dtype)), self.arithmetic.computes_in(tensor.dtype))
        tensor.copy_(value)

    def adopt(self, func: Any, results: list[Tensor]) -> None:
        for tensor in results:
            if not is_discrete(tensor.dtype) and not signature(func).is_random:
                value = self.load(tensor)
                tensor.copy_(self.noise.shake(value, value.abs() * OPAQUE_ERROR * torch.finfo(tensor.dtype).eps))

    def _pin(self, value: Tensor, direction: Tensor) -> Tensor:
        number = self._edges_passed
        self._edges_passed += 1
        if number >= len(self.edges) or self.edges[number].exact.shape != value.shape:
            return value  # a flip sent this run another way
        if number not in self.margins:
            self.margins[number] = self.edges[number].margin(value)
        return self.edges[number].pin(value, self.margins[number], direction)

    def _pick(self, op: Op) -> list[Tensor]:
        """Values as they are; indices from scores that were moved within their margins, ties broken at random."""
        results, number, scores = op.run(), self._picks_passed, op["self"]
        self._picks_passed += 1
        direction = self.noise.opposed(scores)
        keys = self._pin(scores, direction) if op.floats else scores.to(torch.float64)
        if number in self.steering and self.steering[number].numel() == results[-1].numel():
            return ops.steered(op, results, self.steering[number])
        if not op["stable"]:
            keys = keys + (finite_part(keys).abs() * TIE_BREAK + torch.finfo(torch.float64).tiny) * direction
        return [*results[:-1], op.but({"self": keys}).run()[-1]]


# Rounding that a kernel adds by fusing neighbouring ops, which no rule for a single op can see.


class Fusions:
    """Remembers, by storage, what made a tensor, and adds to the op that reads it."""

    def __init__(self, noise: Noise, operand: Format | None) -> None:
        self.noise, self.operand = noise, operand
        self._products = ByStorage()  # whether a broadcast product is an outer one
        self._chains = ByStorage()  # how many terms a sum has added
        self._carried = ByStorage()  # as a `Sum` has it
        self._terms = ByStorage()  # the norm of a matrix product's terms, if its operands took no rounding
        self._dequantised = ByStorage()  # fp8 values that were only moved, cast and scaled

    def fp8_factors(self, op: Op, family: Family, reads: list[Tensor], result: Tensor) -> int:
        """How many of the tensors that an op reads a kernel could hand to its matrix units in fp8."""
        known = self._dequantised
        found = sum(is_fp8(t.dtype) or bool(known and t.untyped_storage() in known) for t in reads)
        if found and (family is Family.MOVE or op.signature.name in ("_to_copy", "copy", "mul", "div")):
            known[result.untyped_storage()] = True
        elif known:
            known.pop(result.untyped_storage(), None)
        return found

    def is_product(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._products

    def summed(self, result: Tensor, found: Sum | None) -> None:
        self._chains[result.untyped_storage()] = found.chain if found else 0.0
        self._carried[result.untyped_storage()] = found.carried if found else 0.0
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
        if carried := max(self._carried.get(tensor.untyped_storage(), 0.0) for tensor in reads):
            addend = addend + finite_part(addend) * (self.noise.side * carried)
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
