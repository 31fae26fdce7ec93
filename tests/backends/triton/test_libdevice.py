"""libdevice and tl.math, against Python's math module and torch."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh

from kernvet.core.aborts import NotEmulated

SAME_AS_PYTHON = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 cbrt erf erfc lgamma floor ceil"
UNARY = {
    **{name: getattr(math, name) for name in SAME_AS_PYTHON.split()},
    "abs": abs,
    "tgamma": math.gamma,
    "log1p": math.log1p,
    "exp10": lambda x: 10**x,
    "rint": round,
    "llrint": round,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "sinpi": lambda x: math.sin(math.pi * x),
    "cospi": lambda x: math.cos(math.pi * x),
    "normcdf": lambda x: (1 + math.erf(x / math.sqrt(2))) / 2,
    "rcp_rn": lambda x: 1 / x,
    "signbit": lambda x: x < 0,
    "isinf": math.isinf,
    "isnan": math.isnan,
}
BINARY = {
    **{name: getattr(math, name) for name in ("atan2", "hypot", "fmod", "remainder", "copysign")},
    "pow": math.pow,
    "div_rn": lambda x, y: x / y,
}


@triton.jit
def kernel(x, out, FUNCTION: tl.constexpr, SECOND: tl.constexpr = None):
    i = tl.arange(0, 4)
    v = tl.load(x + i)
    tl.store(out + i, FUNCTION(v) if SECOND is None else FUNCTION(v, tl.full((4,), SECOND, v.dtype)))


def run(function, x, second=None):
    out = torch.empty(4, dtype=torch.float64)
    kernel[(1,)](x, out, function, second)
    return out.tolist()


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-7), (torch.float64, 1e-14)])
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_real_functions(name, dtype, error):
    x = torch.tensor([-0.9, -0.5, 0.01, 0.7], dtype=dtype)
    expected = [UNARY[name](v) if name in UNARY else BINARY[name](v, 3.0) for v in x.tolist()]
    actual = run(getattr(libdevice, name), x, 3.0 if name in BINARY else None)
    assert actual == pytest.approx([float(v) for v in expected], rel=error, abs=1e-15)


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf", "sigmoid"])
def test_tl_math(name):
    x = torch.tensor([0.1, 0.5, 2.0, 7.0])
    assert run(getattr(tl, name), x) == pytest.approx(getattr(torch, name)(x).tolist(), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"), [("popc", [0, 1, 2, 32]), ("clz", [32, 31, 28, 0]), ("ffs", [0, 1, 3, 1])]
)
def test_bit_functions(name, expected):
    assert run(getattr(libdevice, name), torch.tensor([0, 1, 12, -1], dtype=torch.int32)) == expected


def test_fast_and_converting_functions():
    x = torch.tensor([-1.5, -0.5, 0.5, 2.5])
    assert run(libdevice.fast_expf, x) == pytest.approx(x.exp().tolist())
    assert run(libdevice.float2int_rd, x) == [-2, -1, 0, 2]
    assert run(libdevice.float_as_int, x) == x.view(torch.int32).tolist()


def test_every_way_of_importing_it():
    @triton.jit
    def imports(x):
        tl.store(x, tanh(tl.load(x)) + tl.extra.cuda.libdevice.tanh(0.5))

    x = torch.tensor([0.5])
    imports[(1,)](x)
    assert x.item() == pytest.approx(2 * math.tanh(0.5))


def test_an_unknown_function_is_not_emulated():
    with pytest.raises(NotEmulated, match=r"__nv_fadd_rz at .*test_libdevice.py:\d+"):
        run(libdevice.add_rz, torch.ones(4), 1.0)
