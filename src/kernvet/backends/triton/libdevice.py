"""CUDA's libdevice, by symbol. Triton has already checked the operands' types, and rounds the result to its own."""

import functools
import math
import re
from collections.abc import Callable

import numpy as np

from kernvet.backends.triton.device import source_line
from kernvet.backends.triton.formats import fma, from_torch, high_product
from kernvet.core.aborts import NotEmulated

Function = Callable[..., np.ndarray]


def _round_half_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _sinpi(x: np.ndarray) -> np.ndarray:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * np.mod(whole, 2))


def _gamma(x: np.ndarray) -> np.ndarray:
    negative = np.where(x < 0, _sinpi(x) < 0, np.signbit(x))
    size = np.exp(from_torch("gammaln")(x))
    return np.where((x < 0) & (x == np.floor(x)), np.nan, np.where(negative, -size, size))


def _remainder(x: float, y: float) -> float:
    return math.nan if y == 0 or math.isinf(x) else math.remainder(x, y)


def _norm(*sides: np.ndarray) -> np.ndarray:
    return functools.reduce(np.hypot, sides)


def _on_bits(count: Callable[[int, int], int]) -> Function:
    """Lift a function of an unsigned value and its width."""

    def function(x: np.ndarray) -> np.ndarray:
        counts = [count(bits, 8 * x.itemsize) for bits in x.view(f"u{x.itemsize}").ravel().tolist()]
        return np.array(counts, np.uint64).reshape(x.shape)

    return function


_SAME_NAME = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc rint fabs"
_SAME_NAME += " hypot fmod copysign ldexp isnan isinf signbit fmin fmax"

# Computed in float64, which makes the float32 forms correctly rounded.
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: from_torch(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: from_torch(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **dict.fromkeys(["pow", "powi"], np.power),
    **dict.fromkeys(["nearbyint", "llrint"], np.rint),
    **dict.fromkeys(["round", "llround"], _round_half_away),
    **dict.fromkeys(["finite", "isfinited"], np.isfinite),
    **dict.fromkeys(["norm3d", "norm4d"], _norm),
    **dict.fromkeys(["rhypot", "rnorm3d", "rnorm4d"], lambda *sides: 1 / _norm(*sides)),
    **dict.fromkeys(["rsqrt", "frsqrt_rn"], lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(["fdivide", "fdiv_rn", "ddiv_rn"], np.divide),
    **dict.fromkeys(["fadd_rn", "dadd_rn"], np.add),
    **dict.fromkeys(["fsub_rn", "dsub_rn"], np.subtract),
    **dict.fromkeys(["fmul_rn", "dmul_rn"], np.multiply),
    **dict.fromkeys(["frcp_rn", "drcp_rn"], np.reciprocal),
    **dict.fromkeys(["fsqrt_rn", "dsqrt_rn"], np.sqrt),
    "isnand": np.isnan,
    "isinfd": np.isinf,
    "signbitd": np.signbit,
    "scalbn": np.ldexp,
    "exp10": lambda x: np.power(10.0, x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(np.mod(x, 2) + 0.5),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "remainder": np.vectorize(_remainder, otypes=[np.float64]),
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x))),
    "lgamma": from_torch("gammaln"),
    "tgamma": _gamma,
    "normcdf": lambda x: from_torch("erfc")(-x / math.sqrt(2)) / 2,
    "normcdfinv": from_torch("ndtri"),
    "erfcinv": lambda x: -from_torch("ndtri")(x / 2) / math.sqrt(2),
    "cyl_bessel_i0": from_torch("i0"),
    "cyl_bessel_i1": from_torch("i1"),
}

# Computed in the operands' own types.
_EXACT: dict[str, Function] = {
    **dict.fromkeys(["abs", "llabs"], np.abs),
    **dict.fromkeys(["fma", "fma_rn", "fmaf_rn"], fma),
    **dict.fromkeys(["mulhi", "umulhi", "mul64hi", "umul64hi"], high_product),
    **dict.fromkeys(["popc", "popcll"], _on_bits(lambda bits, _: bits.bit_count())),
    **dict.fromkeys(["clz", "clzll"], _on_bits(lambda bits, width: width - bits.bit_length())),
    **dict.fromkeys(["ffs", "ffsll"], _on_bits(lambda bits, _: (bits & -bits).bit_length())),
    **dict.fromkeys(["brev", "brevll"], _on_bits(lambda bits, width: int(f"{bits:0{width}b}"[::-1], 2))),
    **dict.fromkeys(["hadd", "uhadd"], lambda a, b: (a.astype(np.int64) + b) >> 1),
    **dict.fromkeys(["rhadd", "urhadd"], lambda a, b: (a.astype(np.int64) + b + 1) >> 1),
    **dict.fromkeys(["int_as_float", "uint_as_float", "longlong_as_double"], lambda x: x.view(f"f{x.itemsize}")),
    **dict.fromkeys(["float_as_int", "float_as_uint", "double_as_longlong"], lambda x: x.view(f"i{x.itemsize}")),
    "nextafter": np.nextafter,
}

_ROUNDINGS: dict[str, Function] = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def function(symbol: str) -> Function:
    found = _find(symbol.removeprefix("__nv_").removeprefix("fast_"))
    if found is None:
        raise NotEmulated(f"the external function {symbol} at {source_line()} needs a GPU")
    return found


@functools.cache
def _find(name: str) -> Function | None:
    for stem in (name, name.removesuffix("f")):  # the float32 forms end in f
        if stem in _EXACT:
            return _EXACT[stem]
        if stem in _REAL:
            return functools.partial(_in_float64, _REAL[stem])
    if to_integer := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_r([nzdu])", name):
        return _ROUNDINGS[to_integer[1]]
    return np.asarray if re.fullmatch(r"\w+2(float|double)_rn", name) else None


def _in_float64(real: Function, *operands: np.ndarray) -> np.ndarray:
    return real(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands))
