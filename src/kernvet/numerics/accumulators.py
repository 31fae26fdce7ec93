"""The reference as written, but with its sums and matrix products added up in a 16-bit accumulator."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.ops import bind, signature
from kernvet.numerics.shadow import Watcher

LEAST_ADDITIONS = 4  # with fewer, it is only a rounded result
MOST_WORK = 2**25  # elements added, in one run
CALL_WORK = 2**13  # what one addition costs however small it is, in elements
PASSES = 4  # that an addition makes over its elements, where a plain op makes one
OPERANDS = {"mm": ("self", "mat2"), "bmm": ("self", "mat2"), "addmm": ("mat1", "mat2"), "mv": ("self", "vec")}


@dataclass(frozen=True)
class Accumulator:
    dtype: torch.dtype
    step: int  # terms taken at a time
    lanes: bool = False  # a sum keeps one accumulator for each place in a step, and adds those up at the end
    rounds_addend: bool = False  # what is added is 16-bit too


class Accumulating(Watcher):
    def __init__(self, accumulator: Accumulator) -> None:
        super().__init__()
        self.accumulator = accumulator
        self.met: set[str] = set()  # "product" and "sum", whatever their length
        self.work = 0  # zero if no op was long enough to change
        self.rest = 0  # the reference's own, which is most of a deep network's

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), signature(func).name
        self.rest += CALL_WORK + (result.numel() // PASSES if isinstance(result, Tensor) else 0)
        if name not in (*OPERANDS, "sum", "mean") or not result.is_floating_point() or not result.numel():
            return result
        named = bind(func, args, kwargs)
        total = self._product(name, named, result) if name in OPERANDS else self._sum(name, named, result)
        return result if total is None else result.copy_(total.reshape(result.shape))

    def _product(self, name: str, named: dict[str, Any], result: Tensor) -> Tensor | None:
        self.met.add("product")
        left, right = (named[operand] for operand in OPERANDS[name])
        scaled = named.get("alpha", 1) != 1 or named.get("beta", 1) != 1
        if self.accumulator.lanes or scaled or not self._affords(left.shape[-1], result.numel()):
            return None
        right, step = right[:, None] if name == "mv" else right, self.accumulator.step
        tiles = zip(left.float().split(step, -1), right.float().split(step, -2), strict=True)
        total = self._add(a @ b for a, b in tiles)
        return total + named["self"] if name == "addmm" else total

    def _sum(self, name: str, named: dict[str, Any], result: Tensor) -> Tensor | None:
        self.met.add("sum")
        terms, step, lanes = named["self"], self.accumulator.step, self.accumulator.lanes
        count = terms.numel() // result.numel()
        if not self._affords(count, result.numel() * (step if lanes else 1)):
            return None
        axes = sorted(axis % terms.dim() for axis in named.get("dim") or range(terms.dim()))
        rows = terms.float().movedim(axes, list(range(-len(axes), 0))).reshape(-1, count)
        steps = torch.nn.functional.pad(rows, (0, -count % step)).view(len(rows), -1, step)
        total = self._add(steps.unbind(1)).sum(-1) if lanes else self._add(steps.sum(-1).unbind(1))
        return total / count if name == "mean" else total

    def _affords(self, terms: int, elements: int) -> bool:
        additions = -(-terms // self.accumulator.step)
        work = additions * (elements + CALL_WORK)
        affordable = additions >= LEAST_ADDITIONS and self.work + work <= MOST_WORK
        self.work += work * affordable
        return affordable

    def _add(self, addends: Iterable[Tensor]) -> Tensor:
        dtype, total = self.accumulator.dtype, None
        for addend in addends:
            addend = addend.to(dtype).float() if self.accumulator.rounds_addend else addend
            total = (addend if total is None else addend + total).to(dtype)
        assert total is not None
        return total.float()
