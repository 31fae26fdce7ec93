"""A bit-exact model of matrix units, for finite values.

A unit takes a block of exact products at a time, cuts each of them and the accumulator at a fixed number of bits below
the largest exponent among them, adds without loss, and cuts or rounds the sum. Every step is exact in float64.

The parameters are those published by Khattak and Mikaitis (north-numerical-computing/MATLAB-tensor-core) and by Xie and
others (microsoft/MMA-Sim). units.py checks the model against recordings.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

Array = np.ndarray
LOWEST_EXPONENT = {"fp32": -126, "tf32": -126, "bf16": -126, "fp16": -14, "e5m2": -14, "e4m3": -6}
DTYPES = {
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "e5m2": torch.float8_e5m2,
    "e4m3": torch.float8_e4m3fn,
}
OF_ZERO = -400  # the exponent of a zero, which takes no part in the alignment


def exponent(values: Array, form: str) -> Array:
    return np.where(values == 0, OF_ZERO, np.maximum(np.frexp(values)[1] - 1, LOWEST_EXPONENT[form]))


def cut(values: Array, last_place: Array, to_whole: Callable[[Array], Array] = np.trunc) -> Array:
    return np.ldexp(to_whole(np.ldexp(values, -last_place)), last_place)


@dataclass(frozen=True)
class TensorCore:
    """NVIDIA's. A product keeps the sum of its factors' exponents, so it is not normalised before it is aligned."""

    block: int  # products added at a time
    bits: int  # kept below the largest exponent

    def add(self, total: Array, products: Array, exponents: Array, result: str) -> Array:
        """The block is the first axis."""
        place = np.maximum(exponents.max(0), exponent(total, result)) - self.bits
        total = cut(products, place).sum(0) + cut(total, place)
        if result == "fp16":
            return cut(total, exponent(total, result) - 10, np.rint)
        return cut(total, exponent(total, result) - min(23, self.bits))


@dataclass(frozen=True)
class MatrixCore:
    """AMD's CDNA3. The products are added first, then the accumulator, and the sum is rounded to nearest."""

    block: int
    lanes: int = 1  # fp8 adds the even and the odd products apart

    def add(self, total: Array, products: Array, exponents: Array, result: str) -> Array:
        lanes = [(products[at :: self.lanes], exponents[at :: self.lanes]) for at in range(self.lanes)]
        top, own = exponents.max(0), exponent(total, result)
        dot = sum(cut(cut(terms, each.max(0) - 24).sum(0), top - 24, np.floor) for terms, each in lanes)
        top = np.maximum(top, own)
        total = np.where(own < top - 25, 0.0, total) if self.lanes > 1 else total
        total = cut(dot, top - 31, np.floor) + cut(total, top - 24, np.floor)
        return total.astype(np.float32).astype(np.float64)


Unit = TensorCore | MatrixCore


def _formats(half: Unit, tf32: Unit | None = None, fp8: Unit | None = None) -> dict[str, Unit]:
    units = {"fp16": half, "bf16": tf32 and half, "tf32": tf32, "e4m3": fp8, "e5m2": fp8}
    return {form: unit for form, unit in units.items() if unit}


UNITS = {
    "volta": _formats(TensorCore(4, 23)),
    "ampere": _formats(TensorCore(8, 24), TensorCore(4, 24)),
    "ada": _formats(TensorCore(8, 24), TensorCore(4, 24), TensorCore(16, 13)),
    "hopper": _formats(TensorCore(16, 25), TensorCore(8, 25), TensorCore(32, 13)),
    "blackwell": _formats(TensorCore(16, 25), TensorCore(8, 25), TensorCore(32, 25)),
    "cdna3": _formats(MatrixCore(8), MatrixCore(4), MatrixCore(16, lanes=2)),
}


def dots(unit: Unit, form: str, a: Array, b: Array, start: Array, result: str = "fp32") -> Array:
    """`start` plus the sums of `a * b` over their first axis. The other axes broadcast."""
    if form == "tf32":
        a, b = (cut(x, exponent(x, form) - 10) for x in (a, b))
    a, b = (np.concatenate([x, np.zeros((-len(x) % unit.block, *x.shape[1:]))]) for x in (a, b))
    of_a, of_b, total = exponent(a, form), exponent(b, form), start
    for at in range(0, len(a), unit.block):
        block = slice(at, at + unit.block)
        total = unit.add(total, a[block] * b[block], of_a[block] + of_b[block], result)
    return total


def widened_dots(a: Array, b: Array, start: Array, result: str) -> Array:
    """32 fp8 terms by Hopper's or Blackwell's `mma.sync`: alternate pairs go through the fp16 unit, `start` last."""
    order = np.argsort(np.arange(32) // 2 % 2, kind="stable")
    total = dots(UNITS["hopper"]["fp16"], "fp16", a[order], b[order], np.zeros_like(start), result) + start
    return total.astype(np.float16 if result == "fp16" else np.float32).astype(np.float64)


def matmul(architecture: str, a: torch.Tensor, b: torch.Tensor, promote: int | None = None) -> torch.Tensor:
    """`a @ b` in float32. With `promote`, the unit takes so many terms at a time, and its sums are added outside."""
    form = next(name for name, dtype in DTYPES.items() if dtype == a.dtype)
    depth = promote or len(b)
    rows, columns = (torch.nn.functional.pad(x.double(), (0, -len(b) % depth)) for x in (a, b.T))
    rows, columns = (x.unflatten(1, (-1, depth)).permute(2, 1, 0).contiguous().numpy() for x in (rows, columns))
    start = np.zeros((rows.shape[1], len(a), b.shape[1]))
    parts = dots(UNITS[architecture][form], form, rows[..., :, None], columns[..., None, :], start)
    return torch.from_numpy(np.add.accumulate(parts.astype(np.float32))[-1])
