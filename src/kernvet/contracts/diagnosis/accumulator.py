"""The error of a 16-bit accumulator.

Its size proves nothing, since a dropped term or rounded operands can give as much. So the reference is run again with
such an accumulator, and the claim is made only if that gives the candidate's own errors, element by element.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.close import dtype_name
from kernvet.contracts.diagnosis.evidence import Evidence, Look, shares
from kernvet.numerics.envelope import Truth
from kernvet.numerics.formats import as_real, finite_part, is_discrete
from kernvet.numerics.ops import bind, signature
from kernvet.numerics.shadow import Watcher, unfused

LEAST_ADDITIONS = 4  # with fewer, it is only a rounded result
MOST_WORK = 2**25  # elements added, in one run
CALL_WORK = 2**13  # what one addition costs however small it is, in elements
PASSES = 4  # that an addition makes over its elements, where a plain op makes one
OPERANDS = {"mm": ("self", "mat2"), "bmm": ("self", "mat2"), "addmm": ("mat1", "mat2"), "mv": ("self", "vec")}
PRODUCT_STEPS = (256, 128, 64, 32, 16, 8, 1)  # the usual tiles of a reduced axis, cheapest to try first
SUM_STEPS = (4096, 2048, 1024, 512, *PRODUCT_STEPS)
SEARCH_WORK = 2 * MOST_WORK  # for all the runs together
SIZES = (1 / 64, 128)  # in eps of the accumulator: a relative error outside these is something else
LARGEST = 1 / 4  # and so is one above this
OVERSHOOT = 3.0  # once a run is this many times worse than the candidate, shorter steps are worse still
ALIKE = 3 / 4  # of the candidate's error may be left, for the other way of adding to be worth a run
LEAST_ELEMENTS = 8  # fewer can match one of the runs by luck
LANDED = 0.9  # of the elements: a kernel's own order within a step flips a rounding in a few
REMAINDER = 1 / 4  # of the scatter of the candidate's error may be left


# The reference as written, but with its sums and matrix products added up in a 16-bit accumulator.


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


def accumulated(evidence: Evidence, truth: Truth, name: str) -> Look | None:
    if is_discrete(evidence.raw.dtype) or evidence.raw.is_complex() or evidence.raw.numel() < LEAST_ELEMENTS:
        return None
    return _Search(evidence, truth, name).find()


class _Search:
    def __init__(self, evidence: Evidence, truth: Truth, name: str) -> None:
        self.evidence, self.truth, self.name, self.work = evidence, truth, name, 0
        self.error = self._distance(evidence.values, evidence.right)
        self.met = {"product", "sum"}  # until a run has shown which the reference has

    def find(self) -> Look | None:
        relative = self.error / max(float(finite_part(self.evidence.right).norm()), torch.finfo(torch.float64).tiny)
        if not torch.equal(self.evidence.values.isfinite(), self.evidence.right.isfinite()) or relative > LARGEST:
            return None
        own = self.truth.half.dtype if self.truth.half else None
        for dtype in [own] if own else [torch.float16, torch.bfloat16]:
            plausible = SIZES[0] <= relative / torch.finfo(dtype).eps <= SIZES[1]
            for lanes in (False, True) if plausible else ():
                if found := self._steps(dtype, lanes):
                    return Look("accumulator", _sentence(found))
        return None

    def _steps(self, dtype: torch.dtype, lanes: bool) -> Accumulator | None:
        for step in SUM_STEPS:
            applies = "sum" in self.met or ("product" in self.met and step in PRODUCT_STEPS and not lanes)
            tried = Accumulator(dtype, step, lanes)
            if not applies or (values := self._run(tried)) is None:
                continue
            if self._reproduces(values):
                return tried
            if self._distance(values, self.evidence.values) < ALIKE * self.error:
                other = self._run(replace(tried, rounds_addend=True))
                if other is not None and self._reproduces(other):
                    return tried
            if self._distance(values, self.evidence.right) > OVERSHOOT * self.error:
                break
        return None

    def _run(self, accumulator: Accumulator) -> Tensor | None:
        if self.work > SEARCH_WORK:
            return None
        mode = Accumulating(accumulator)
        try:
            with unfused():
                output = self.truth.run(mode).get(self.name)
        except Exception:  # the reference's own checks may refuse such sums
            self.met = set()
            return None
        self.met, self.work = mode.met, self.work + mode.work + mode.rest
        return as_real(output) if mode.work and output is not None and output.shape == self.evidence.raw.shape else None

    def _reproduces(self, values: Tensor) -> bool:
        """The scatter must match, not just a common loss: a sum that stalls looks like one that stops early."""
        evidence = self.evidence
        left, error = finite_part(evidence.values - values), finite_part(evidence.values - evidence.right)
        landed = shares(evidence.values, values, evidence.limit).abs() <= 1
        return bool(landed.double().mean() >= LANDED and left.norm() < REMAINDER * (error - error.mean()).norm())

    @staticmethod
    def _distance(values: Tensor, others: Tensor) -> float:
        return float(finite_part(values - others).norm())


def _sentence(found: Accumulator) -> str:
    name = dtype_name(found.dtype)
    steps = "one term" if found.step == 1 else f"{found.step} terms"
    how = f"in {found.step} lanes" if found.lanes else f"{steps} at a time"
    return f"the reference gives these same errors when it adds into a {name} accumulator, {how}"
