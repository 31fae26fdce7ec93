"""A noisy run: one way in which an honest kernel could have rounded. It keeps nothing but the tensors themselves."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics import picks
from kernvet.numerics.edges import Edge, operands
from kernvet.numerics.families import Family
from kernvet.numerics.formats import Arithmetic, finite_part, is_discrete, is_inexact, widest
from kernvet.numerics.fusions import Fusions
from kernvet.numerics.noise import Noise
from kernvet.numerics.ops import Op, signature
from kernvet.numerics.rules import RULES, Rounding, Sum
from kernvet.numerics.shadow import Shadow

TIE_BREAK = 2.0**-45  # relative: parts equal scores, and is far too small to reorder float32 ones
OPAQUE_ERROR = 2.0  # eps of its dtype, on the result of an op whose inside we cannot see
KEPT_ELEMENTS = 2**24  # of the sums that runs share


def _in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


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
        of_products = family is Family.SUM and (self._fusions.is_product(reads[0]) or _in_backward())
        return self._by_rule(op, family, results[0], of_products)

    def _by_rule(self, op: Op, family: Family, result: Tensor, of_products: bool) -> list[Tensor]:
        self._rules_passed += 1
        place = self._rules_passed, op.signature.name, result.shape  # `.item()` may have sent this run another way
        # A tie or a flip can put other rows in one shape, as when tokens are sorted by expert.
        sums = None if self._edges_passed or self._picks_passed else self._sums
        rounding = Rounding(self.noise, self.arithmetic, of_products, sums.get(place) if sums else None)
        values = RULES[family](op, family, rounding)
        if sums:
            sums.keep(place, rounding.sum, result.numel())
        self._fusions.summed(result, rounding.sum)
        return values

    def store(self, tensor: Tensor, value: Tensor, family: Family) -> None:
        if family is not Family.MOVE and not is_discrete(tensor.dtype):
            value = self.noise.dither(value.to(widest(tensor.dtype)), tensor.dtype)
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
            return picks.steered(op, results, self.steering[number])
        if not op["stable"]:
            keys = keys + (finite_part(keys).abs() * TIE_BREAK + torch.finfo(torch.float64).tiny) * direction
        return [*results[:-1], op.but({"self": keys}).run()[-1]]
