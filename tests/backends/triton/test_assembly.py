"""Inline PTX, and Gluon."""

import math

import pytest
import torch
import triton
import triton.language as tl

from kernvet.core.aborts import NotEmulated


@triton.jit
def apply(a, b, out, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    operands = [tl.load(a + i), tl.load(b + i)]
    tl.store(out + i, tl.inline_asm_elementwise(TEXT, CONSTRAINTS, operands, out.dtype.element_ty, True, PACK))


def result(text, a, b=None, dtype=None, constraints="=r,r,r", pack=1):
    out = torch.empty(len(a), dtype=dtype or a.dtype)
    apply[(2,)](a, a if b is None else b, out, text, constraints, pack, len(a) // 2)
    return out


X = torch.tensor([0.3, 1.7, 2.5, 0.01, 5.0, 3.25, 0.75, 9.0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tanh.approx.f32 $0, $1;", X.tanh()),
        ("ex2.approx.ftz.f32 $0, $1; // a comment; of two clauses", X.exp2()),
        ("rcp.approx.ftz.f32 $0, $1;", 1 / X),
        ("{ .reg .f32 t; mul.f32 t, $1, 0f40000000;\n fma.rn.f32 $0, t, $2, -1.5; }", 2 * X * X - 1.5),
        ("{ .reg .s32 n; cvt.rni.s32.f32 n, $1; sub.s32 n, n, 4; cvt.rn.f32.s32 $0, n; }", X.round() - 4),
    ],
)
def test_float32(text, expected):
    torch.testing.assert_close(result(text, X), expected)


def test_flushing():
    x = torch.tensor([-130.0, -120.0])
    assert result("ex2.approx.ftz.f32 $0, $1;", x).tolist() == [0, 2.0**-120]
    assert result("ex2.approx.f32 $0, $1;", x).tolist() == [2.0**-130, 2.0**-120]


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_pairs_of_halves(name, dtype):
    a, b = X.to(dtype), X.flip(0).to(dtype)
    assert torch.equal(result(f"mul.{name}x2 $0, $1, $2;", a, b, pack=2), a * b)
    assert torch.equal(result(f"cvt.rn.{name}x2.f32 $0, $2, $1;", X, None, dtype, "=r,r,r,r,r", 2), a)
    swap = "{ .reg .b16 x<2>; mov.b32 {x0, x1}, $1; mov.b32 $0, {x1, x0}; }"
    assert torch.equal(result(swap, a, pack=2), a.view(-1, 2).flip(1).flatten())


def test_float8():
    x = torch.tensor([0.3, -1.7, 1e6, 17.0])
    codes = result("cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", x, -x, torch.int16, "=h,r,r")
    expected = torch.stack([-x, x], 1).clamp(-448, 448).to(torch.float8_e4m3fn)
    assert torch.equal(codes.view(torch.uint8), expected.view(torch.uint8).flatten())
    halves = result("cvt.rn.f16x2.e4m3x2 $0, $1;", codes, None, torch.int32, "=r,h,h").view(torch.float16)
    assert torch.equal(halves, expected.half().flatten())


def test_float4_rounds_to_even_and_saturates():
    low = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0, 100.0])
    high = torch.tensor([-0.26, -0.0, math.nan, -math.inf, 1.0, 2.9, -4.0, 5.1])
    steps = "".join(f"cvt.rn.satfinite.e2m1x2.f32 q{i}, ${5 + i}, ${1 + i};" for i in range(4))
    text = f"{{ .reg .b8 q<4>; {steps} mov.b32 $0, {{q0, q1, q2, q3}}; }}"
    codes = result(text, low, high, torch.uint8, "=r" + ",r" * 8, 4)
    assert codes.tolist() == [0x90, 0x82, 0x72, 0xF4, 0x24, 0x56, 0xE6, 0x77]
    back = "{ .reg .b8 q; cvt.u8.u32 q, $1; cvt.rn.f16x2.e2m1x2 $0, q; }"
    assert result(back, codes.int()).view(torch.float16)[:8].tolist() == [0, -0.5, 1, 0, 1, 6, 2, -6]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prmt.b32 $0, $1, $2, 0x0F41;", 0x44FF8833),
        ("lop3.b32 $0, $1, 0x0F0F, $2, 0xEA;", 0x11223344 & 0x0F0F | 0xF5667788),
        ("shr.s32 $0, $2, 28;", 0xFFFFFFFF),
        ("shr.u32 $0, $2, 28;", 0xF),
        ("shf.l.wrap.b32 $0, $1, $2, 40;", 0x66778811),
        ("griddepcontrol.wait; // $0", 0),
    ],
)
def test_bits(text, expected):
    a, b = (torch.tensor([bits] * 2).int() for bits in (0x11223344, 0xF5667788))
    assert result(text, a, b).tolist() == torch.tensor([expected] * 2).int().tolist()


@pytest.mark.parametrize(
    ("text", "lack"),
    [
        ("mov.u32 $0, %smid;", "the operand %smid"),
        ("add.rz.f32 $0, $1, $2;", "add.rz.f32"),
        ("ld.global.b32 $0, [$1];", "ld.global.b32"),
        ("@p mov.b32 $0, $1;", "@p"),
        ("v_exp_f32 $0, $1", "v_exp_f32"),
    ],
)
def test_what_the_tables_lack_is_named(text, lack):
    with pytest.raises(NotEmulated, match=rf"inline assembly at .*test_assembly.py:\d+ needs a GPU, for {lack}"):
        result(text, X)


def test_gluon_is_named():
    from triton.experimental import gluon

    @gluon.jit
    def nothing(x):
        pass

    with pytest.raises(NotEmulated, match="nothing is written in Gluon"):
        nothing[(1,)](torch.zeros(1))
