"""Number formats and arithmetic, against torch and exact fractions."""

import math
from fractions import Fraction

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import metered

N = 64
FLOATS = [torch.bfloat16, torch.float16, torch.float32]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(dtype)


def assert_same(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


@triton.jit
def apply_kernel(x, y, out, OP: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b = tl.load(x + i), tl.load(y + i)
    if OP == "copy":
        result = a
    elif OP == "add":
        result = a + b
    elif OP == "mul":
        result = a * b
    elif OP == "less":
        result = a < b
    elif OP == "scale":
        result = -a * 0.5 + 3
    elif OP == "where":
        result = tl.where(a > b, tl.abs(a), 2.0)
    elif OP == "clamp":
        result = tl.clamp(a, -0.5, 0.5)
    elif OP == "maximum":
        result = tl.maximum(a, b)
    elif OP == "maximum_with_nan":
        result = tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    elif OP == "fma":
        result = tl.fma(a, b, -(a * b))
    elif OP == "toward_zero":
        result = a.to(out.dtype.element_ty, fp_downcast_rounding="rtz")
    elif OP == "invert":
        result = ~a
    elif OP == "umulhi":
        result = tl.umulhi(a, b)
    elif OP == "divmod":
        result = a // b * 100 + a % b
    tl.store(out + i, result)


def apply(op, x, y=None, dtype=None):
    out = torch.empty(x.shape, dtype=dtype or x.dtype)
    apply_kernel[(1,)](x, x if y is None else y, out, op, len(x))
    return out


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("add", torch.add),
        ("mul", torch.mul),
        ("less", torch.lt),
        ("scale", lambda a, b: -a * 0.5 + 3),
        ("where", lambda a, b: torch.where(a > b, a.abs(), 2.0)),
        ("clamp", lambda a, b: a.clamp(-0.5, 0.5)),
        ("maximum", torch.maximum),
    ],
)
def test_arithmetic_rounds_as_torch_does(op, reference, dtype):
    x, y = randn(N, dtype=dtype), randn(N, dtype=dtype, seed=1)
    assert_same(apply(op, x, y), reference(x, y))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, *FLOAT8])
def test_narrowing_rounds_to_nearest_even(dtype):
    ties = torch.arange(-2048, 2048) / 512
    x = torch.cat([ties, randn(4096) * torch.logspace(-7, 2, 4096)])
    x[0] = math.nan
    assert_same(apply("copy", x, dtype=dtype), x.to(dtype))


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_saturates_and_decodes_every_code(dtype):
    largest = torch.finfo(dtype).max
    assert apply("copy", torch.tensor([1e9, -math.inf]), dtype=dtype).float().tolist() == [largest, -largest]
    codes = torch.arange(256, dtype=torch.uint8).view(dtype)
    assert_same(apply("copy", codes, dtype=torch.float32), codes.float())


@pytest.mark.parametrize(("dtype", "step"), [(torch.bfloat16, 2**-7), (torch.float16, 2**-10)])
def test_rounding_toward_zero(dtype, step):
    x = torch.tensor([1 + 1.9 * step, -1 - 0.9 * step])
    assert apply("toward_zero", x, dtype=dtype).tolist() == [1 + step, -1]


def test_integers_convert_to_and_from_bfloat16():
    x = torch.arange(-512, 512, dtype=torch.int32) * 7
    assert_same(apply("copy", x, dtype=torch.bfloat16), x.bfloat16())
    assert_same(apply("copy", x.bfloat16(), dtype=torch.int32), x.bfloat16().int())


def test_floats_saturate_to_integers():
    x = torch.tensor([math.inf, -1e20, math.nan, -2.9])
    assert apply("copy", x, dtype=torch.int32).tolist() == [2**31 - 1, -(2**31), 0, -2]


def test_maximum_and_clamp_drop_nan_unless_told():
    x, zeros = torch.tensor([math.nan, 1.0]), torch.zeros(2)
    assert apply("maximum", x, zeros).tolist() == [0, 1]
    assert apply("clamp", x).tolist() == [-0.5, 0.5]
    assert_same(apply("maximum_with_nan", x, zeros), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_fma_rounds_once(dtype):
    x, y = randn(N, dtype=dtype), randn(N, dtype=dtype, seed=1)
    rows = zip(x.tolist(), y.tolist(), (x * y).tolist(), strict=True)
    assert apply("fma", x, y).tolist() == [float(Fraction(a) * Fraction(b) - Fraction(p)) for a, b, p in rows]


def test_integer_operations():
    x, y = torch.tensor([-7, 7], dtype=torch.int32), torch.tensor([2, -2], dtype=torch.int32)
    assert apply("divmod", x, y).tolist() == [-301, -299]
    assert apply("umulhi", x, y).tolist() == [1, 6]
    assert apply("invert", torch.tensor([0, 200], dtype=torch.uint8)).tolist() == [255, 55]
    assert apply("add", torch.tensor([True, False]), torch.tensor([True, True])).tolist() == [False, True]


@triton.jit
def dot_kernel(x, y, out, PRECISION: tl.constexpr = None, ALLOW: tl.constexpr = None):
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + i, tl.dot(tl.load(x + i), tl.load(y + i).T, input_precision=PRECISION, allow_tf32=ALLOW))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, *FLOAT8])
def test_narrow_dots_accumulate_widely(dtype):
    x, y, out = (randn(32, 32) * 30).to(dtype), (randn(32, 32, seed=1) * 30).to(dtype), torch.empty(32, 32)
    with metered(None) as meter:
        dot_kernel[(1,)](x, y, out)
    torch.testing.assert_close(out.double(), x.double() @ y.double().T, rtol=0, atol=0.02)
    assert not meter.tf32


@pytest.mark.parametrize(
    ("options", "truncates"),
    [({}, True), ({"PRECISION": "ieee"}, False), ({"PRECISION": "tf32x3"}, False), ({"ALLOW": False}, False)],
)
def test_float32_dot_truncates_to_tf32_by_default(options, truncates):
    x, out = torch.full((32, 32), 1 + 2**-10 + 2**-11 + 2**-12), torch.empty(32, 32)
    with metered(None) as meter:
        dot_kernel[(1,)](x, torch.eye(32), out, **options)
    assert_same(out, torch.full_like(x, 1 + 2**-10) if truncates else x)
    assert meter.tf32 == truncates
