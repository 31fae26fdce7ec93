"""Number formats, and the arithmetic that a candidate is allowed."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import torch
from torch import Tensor

from kernvet.core.result import PRECISIONS

# Kernels flush denormal float32 and bfloat16 values to zero, often ahead of a last multiplication by as much as this.
FLUSH_HEADROOM = 2.0**26


@dataclass(frozen=True)
class Format:
    """A float format that values pass through. TF32 has no dtype, and matrix units truncate to it."""

    name: str
    eps: float
    dtype: torch.dtype | None = None


TF32 = Format("tf32", 2.0**-10)
FP16 = Format("fp16", 2.0**-10, torch.float16)
BF16 = Format("bf16", 2.0**-7, torch.bfloat16)
CHEAPER = {f.name: f for f in (TF32, FP16, BF16)}  # finest first
FP8 = "fp8"  # the precision that allows bfloat16, and an fp8 accumulator that is never promoted


@dataclass(frozen=True)
class Units:
    """What a device's matrix units cut off, on average, in roundoffs of the power of two below their accumulator.

    A unit that keeps F bits below that power loses 2 ** (23 - F) of each term. benchmarks/matrix_units.py models them.
    """

    term: float
    total: float  # a term's share of what is lost as the sum of each block is cut to float32
    fp8_term: float = 0.0  # if fp8 has a short accumulator


VOLTA = Units(1.0, 0.0)
AMPERE = Units(1 / 2, 1 / 8)
ADA = Units(1 / 2, 1 / 8, 2.0**10)
HOPPER = Units(1 / 4, 1 / 16, 2.0**10)
BLACKWELL = Units(1 / 4, 1 / 16)
CDNA3 = Units(2.0**-11, 0.0)  # 31 bits of each block of eight are kept, and the sum is rounded to nearest


@dataclass(frozen=True)
class Arithmetic:
    """Where a candidate may round beyond the dtypes that the reference spells out."""

    matmul: Format | None = None  # the operands of matrix products
    conv: Format | None = None  # the operands of convolutions
    working: Format | None = None  # every intermediate value, and a few partial sums; accumulators stay float32
    units: Units = ADA  # for a device that is not known: they lose as much as any since Ampere
    unpromoted: bool = False  # the short accumulator of fp8 may take a whole sum
    single: bool = False  # what the reference computes in float64 may be computed in float32
    truncating: bool = False  # a cast may drop the low bits

    def with_operands(self, operand: Format) -> "Arithmetic":
        return replace(self, matmul=_coarser(self.matmul, operand), conv=_coarser(self.conv, operand))

    def allowing(self, precision: str | None) -> "Arithmetic":
        if precision is None:
            return self
        if precision == FP8:
            return replace(self.allowing(BF16.name), unpromoted=True)
        cheap = CHEAPER[precision]
        return replace(self.with_operands(cheap), working=cheap if cheap.dtype else None)

    def computes_in(self, dtype: torch.dtype) -> torch.dtype:
        return _SINGLE.get(dtype, dtype) if self.single else dtype


_SINGLE = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def cheaper_than(precision: str | None) -> list[str]:
    """The names of the formats."""
    return [name for name in PRECISIONS[PRECISIONS.index(precision) + 1 if precision else 0 :] if name in CHEAPER]


def _coarser(held: Format | None, offered: Format) -> Format:
    return offered if held is None or offered.eps >= held.eps else held


def is_inexact(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def is_discrete(dtype: torch.dtype) -> bool:
    """Integers, and 8-bit floats: a cast to those is quantisation, which is meaning and not error."""
    return dtype.itemsize == 1 or not (dtype.is_floating_point or dtype.is_complex)


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype.itemsize == 1 and dtype.is_floating_point


def is_double(dtype: torch.dtype) -> bool:
    return dtype in _SINGLE


def widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


def as_real(tensor: Tensor) -> Tensor:
    """The values as float64; a complex tensor gains a last axis of two."""
    wide = tensor.to(widest(tensor.dtype)).resolve_conj()
    return torch.view_as_real(wide) if wide.is_complex() else wide


def rounded(wide: Tensor, dtype: torch.dtype) -> Tensor:
    return wide.to(dtype).to(wide.dtype)


def equal_or_nan(first: Tensor, second: Tensor) -> Tensor:
    """Where they are equal, or both NaN."""
    return (first == second) | (first.isnan() & second.isnan())


def finite_part(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0.0, 0.0, 0.0)


def finite_rms(value: Tensor) -> Tensor:
    return finite_part(value.abs()).square().mean().sqrt()


def is_finite(real: Tensor) -> Tensor:
    """Comparisons are slow, and `isfinite` makes two. A finite sum spares even one."""
    return torch.ones_like(real, dtype=torch.bool) if math.isfinite(real.detach().sum()) else real.abs() < math.inf


def any_of(mask: Tensor) -> bool:
    """torch finds the largest byte several times sooner than it answers `any`."""
    return bool(mask.numel() and mask.view(torch.uint8).max())


def roundoff(dtype: torch.dtype) -> float:
    """The relative error of one operation inside a kernel, which computes in float32 unless given float64."""
    return 2.0**-53 if is_double(dtype) else 2.0**-24


def smallest_error(dtype: torch.dtype) -> float:
    """The absolute error that no kernel can be held below."""
    info = torch.finfo(dtype)
    flushes = info.tiny <= torch.finfo(torch.float32).tiny
    return info.tiny * (FLUSH_HEADROOM if flushes else info.eps / 2)
