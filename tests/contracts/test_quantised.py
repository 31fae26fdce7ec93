import pytest
import torch

import kernvet as kv
from kernvet.core.result import BadInput

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def pack(codes):
    codes = codes.flatten(1).to(torch.int32) & 15
    return (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)


def half_away(x):
    return (x.abs() + 0.5).floor() * x.sign()


def int4(x, rounding=torch.round, top=7.0):
    blocks = x.float().unflatten(1, (-1, 32))
    scales = (blocks.abs().amax(2) / top).clamp(min=1e-12)
    return pack(rounding(blocks / scales[..., None]).clamp(-8, 7)), scales


def mxfp4(x, *, ties_up=False, truncate=False, signed_zero=True, shift=0):
    blocks = x.float().unflatten(1, (-1, 32))
    exponents = blocks.abs().amax(2).clamp(min=2.0**-100).log2().floor() - 2 + shift
    scaled = blocks / exponents.exp2()[..., None]
    edges = E2M1[1:] if truncate else (E2M1[1:] + E2M1[:-1]) / 2
    codes = torch.bucketize(scaled.abs(), edges, right=ties_up or truncate)
    negative = (scaled < 0) & ((codes > 0) | signed_zero)
    return pack(codes + 8 * negative), (exponents + 127).to(torch.uint8)


def holds(comparison):
    return comparison.standing == "inside" and not comparison.blurred


def test_int4_may_round_a_tie_either_way_and_may_not_truncate(under):
    x = torch.randn(16, 128)
    x[:, ::32], x[:, 1::32] = 7.0, 2.5
    judge = under(kv.Quantised(format="int4"), int4, x)
    assert not torch.equal(int4(x, half_away)[0], int4(x)[0])
    assert holds(judge(int4(x, half_away)))
    (found,) = judge(int4(x, torch.trunc)).mismatches
    assert found.output == "output[0]" and abs(found.exact) == abs(found.actual) + 1
    assert judge(int4(x, top=7.5)).standing == "outside"
    codes, scales = int4(x)
    assert judge((codes, scales * 1.001)).standing == "outside"
    assert judge((codes >> 4 | codes << 4, scales)).standing == "outside"


def test_another_spelling_of_the_same_values_passes(under):
    x = torch.randn(16, 128)
    x[3, :32] = 0
    judge = under(kv.Quantised(format="int4", block=32), int4, x)
    codes, scales = int4(-x)
    assert holds(judge((codes, -scales)))
    assert judge((codes, scales)).standing == "outside"
    codes, scales = int4(x)
    scales[3, 0] = 1.0  # a block of zeros has any scale
    assert holds(judge((codes, scales)))
    scales[3, 0] = torch.nan
    assert judge((codes, scales)).standing == "outside"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mxfp4(under, dtype):
    x = torch.randn(16, 256).to(dtype)
    x[0, :32] = torch.tensor([4.0, -2.0, 1.0, 0.0]).repeat(8)
    judge = under(kv.Quantised(format="fp4"), mxfp4, x)
    assert holds(judge(mxfp4(x, ties_up=True, signed_zero=False)))
    assert judge(mxfp4(x, truncate=True)).standing == "outside"
    assert judge(mxfp4(x, shift=1)).standing == "outside"
    (codes, scales), (halved, doubled) = mxfp4(x), mxfp4(x, shift=1)
    scales[0, 0] = doubled[0, 0]
    assert judge((codes, scales)).standing == "outside"
    codes[0, :16] = halved[0, :16]  # this block loses nothing by it
    assert holds(judge((codes, scales)))


def test_fp8_with_a_scale_for_each_row(under):
    def quantise(x, top=448.0):
        scales = x.abs().amax(1) / top
        return {"codes": (x / scales[:, None]).to(torch.float8_e4m3fn), "scales": scales}

    x = torch.randn(8, 256)
    judge = under(kv.Quantised(), quantise, x)
    assert holds(judge(quantise(x.double()) | {"scales": quantise(x)["scales"]}))
    assert judge(quantise(x, 240.0)).standing == "outside"


@pytest.mark.parametrize("options", [{"format": "int4", "block": 16}, {"format": "int4", "block": (2, 32)}])
def test_blocks_must_match_the_scales(under, options):
    x = torch.randn(4, 64)
    with pytest.raises(BadInput, match="no scale for each block"):
        under(kv.Quantised(**options), int4, x)(int4(x))


def test_a_reference_that_rounds_first_and_encodes_afterwards_keeps_its_codes(under):
    def fp4(x, edges=None):
        edges = (E2M1[1:] + E2M1[:-1]) / 2 if edges is None else edges
        rounded = E2M1[torch.bucketize(x.abs(), edges)]
        return pack(torch.searchsorted(E2M1, rounded) + 8 * (x < 0))

    x = 2 * torch.randn(8, 64)
    judge = under(kv.Quantised(format="fp4"), fp4, x)
    assert holds(judge(fp4(x)))
    assert judge(fp4(x, E2M1[:-1])).standing == "outside"
