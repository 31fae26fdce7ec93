"""Scaled and grouped products, and references that compute in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import ScalingType

from kernvet.numerics.products import dequantised, product

E4M3 = torch.float8_e4m3fn
OFFS = torch.tensor([16, 16, 48, 64], dtype=torch.int32)  # one group is empty
ENDS = [(0, 16), (16, 16), (16, 48), (48, 64)]


def passes(comparison):
    return comparison.standing == "inside" and not comparison.blurred and not comparison.notes


GROUPED = {
    "rows": ((64, 32), (4, 32, 16), lambda a, b: torch.cat([a[s:e] @ b[g] for g, (s, e) in enumerate(ENDS)])),
    "columns": ((4, 16, 32), (32, 64), lambda a, b: torch.cat([a[g] @ b[:, s:e] for g, (s, e) in enumerate(ENDS)], 1)),
    "terms": ((16, 64), (64, 16), lambda a, b: torch.stack([a[:, s:e] @ b[s:e] for s, e in ENDS])),
    "batches": ((4, 16, 32), (4, 32, 16), torch.bmm),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("form", GROUPED)
def test_a_grouped_product_has_an_envelope(under, form, dtype):
    *shapes, kernel = GROUPED[form]
    a, b = (torch.randn(shape).to(dtype) for shape in shapes)
    judge = under(None, lambda a, b: F.grouped_mm(a, b, offs=None if form == "batches" else OFFS), a, b)
    assert passes(judge(kernel(a.double(), b.double()).to(dtype)))
    assert judge(kernel(a.float() * 1.03, b.float()).to(dtype)).standing == "outside"


def test_rows_beyond_the_last_group_are_not_judged(under):
    a, b = torch.randn(72, 32), torch.randn(4, 32, 16)
    judge = under(None, lambda a, b: F.grouped_mm(a, b, offs=OFFS), a, b)
    result = torch.cat([GROUPED["rows"][2](a, b), torch.full((8, 16), 7.0)])
    assert judge(result).standing == "inside"
    assert judge(result.index_fill(0, torch.tensor(63), 7.0)).standing == "outside"


@pytest.mark.parametrize("recipe", [ScalingType.TensorWise, ScalingType.RowWise])
@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_scaled_product_has_an_envelope(under, recipe, older, dtype):
    def reference(a, b, of_a, of_b, bias):
        if older:
            return torch._scaled_mm(a, b.T, of_a, of_b, bias, out_dtype=dtype)
        return F.scaled_mm(a, b.T, of_a, recipe, of_b, recipe, bias=bias, output_dtype=dtype)

    side = 32 if recipe == ScalingType.RowWise else 1
    a, b, bias = torch.randn(32, 64).to(E4M3), torch.randn(32, 64).to(E4M3), torch.randn(32).to(dtype)
    of_a, of_b = torch.rand(side, 1) + 0.5, torch.rand(1, side) + 0.5
    judge, scaled = under(None, reference, a, b, of_a, of_b, bias), a.float() @ b.float().T * of_a * of_b
    assert passes(judge((scaled + bias).to(dtype)))
    assert judge((scaled * 1.04 + bias).to(dtype)).standing == judge(scaled.to(dtype)).standing == "outside"


def swizzled(scales):
    """By the rule of cuBLAS's manual: row r and column c of a tile lie at (r % 32) * 16 + r // 32 * 4 + c."""
    row, column = torch.meshgrid(*map(torch.arange, scales.shape), indexing="ij")
    tile = row // 128 * (scales.shape[1] // 4) + column // 4
    at = tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4
    return scales.new_zeros(scales.numel()).put(at, scales)


def test_block_scales_are_spread_as_a_gpu_reads_them():
    """A CPU runs none of these, so the shapes are those that torch's own checks demand."""
    a, b = torch.randn(256, 384).double(), torch.randn(384, 256).double()
    rows, blocks, fine = torch.rand(256, 3).double(), torch.rand(3, 2).double(), torch.rand(256, 12).double()

    def run(**scales):
        return product(**dequantised({"self": a, "mat2": b, **scales}))

    def newer(of_a, recipe_a, of_b, recipe_b, swizzle=0):
        recipes = {"recipe_a": [int(recipe_a)], "recipe_b": [int(recipe_b)]}
        return run(scale_a=[of_a], scale_b=[of_b], swizzle_a=[swizzle], swizzle_b=[swizzle], **recipes)

    by_row, by_block, mx = (
        rows.kron(torch.ones(1, 128)),
        blocks.kron(torch.ones(128, 128)),
        fine.kron(torch.ones(1, 32)),
    )
    thin, square, micro = ScalingType.BlockWise1x128, ScalingType.BlockWise128x128, ScalingType.BlockWise1x32
    for found, expected in [
        (run(scale_a=rows, scale_b=blocks), (a * by_row) @ (b * by_block)),
        (newer(rows, thin, F.pad(blocks, (0, 0, 0, 1)), square), (a * by_row) @ (b * by_block)),
        (newer(rows, thin, rows, thin), (a * by_row) @ (b * by_row.T)),
        (run(scale_a=swizzled(fine), scale_b=swizzled(fine)), (a * mx) @ (b * mx.T)),
        (newer(swizzled(fine), micro, swizzled(fine), micro, swizzle=1), (a * mx) @ (b * mx.T)),
    ]:
        torch.testing.assert_close(found, expected)
    with pytest.raises(NotImplementedError):
        run(scale_a=rows[:, :2], scale_b=blocks)


def test_the_scales_of_groups():
    a, b, of_a, of_b = torch.randn(64, 32), torch.randn(4, 32, 16), torch.rand(64), torch.rand(4, 16)
    found = product(**dequantised({"self": a, "mat2": b, "scale_a": of_a, "scale_b": of_b, "offs": OFFS}))
    torch.testing.assert_close(found, GROUPED["rows"][2](a * of_a[:, None], b * of_b[:, None]))
    a, b = torch.randn(16, 64), torch.randn(64, 16)
    found = product(**dequantised({"self": a, "mat2": b, "scale_a": of_a, "scale_b": of_b.flatten(), "offs": OFFS}))
    torch.testing.assert_close(found, GROUPED["terms"][2](a, b) * of_a.view(4, 16, 1) * of_b[:, None])


def centred(x, dtype):
    y = torch.empty(x.shape, dtype=dtype).copy_(x)
    return ((y - y.mean(1, keepdim=True)) * torch.tensor([0.3], dtype=dtype)).to(x.dtype)


UPCAST = {
    "product": lambda x, dtype: (x.to(dtype) @ x.to(dtype).T).to(x.dtype),
    "softmax": lambda x, dtype: (5 * x).softmax(1, dtype=dtype).to(x.dtype),
    "scan": lambda x, dtype: x.cumsum(1, dtype=dtype).sin().to(x.dtype),
    "buffers and constants": centred,
}


@pytest.mark.parametrize("function", UPCAST.values(), ids=UPCAST)
def test_float64_between_narrower_inputs_and_outputs_allows_float32(under, function):
    x = torch.randn(32, 256)
    judge = under(None, lambda x: function(x, torch.float64), x)
    assert passes(judge(function(x, torch.float32)))
    assert judge(function(x.half().float(), torch.float32)).standing == "outside"


def test_a_float64_input_or_output_demands_float64(under):
    x = torch.randn(32, 256)
    single = x @ x.T
    assert under(None, lambda x: x.double() @ x.double().T, x)(single.double()).standing == "outside"
    assert under(None, lambda x, y: (x.double() @ y.T).float(), x, x.double())(single).standing == "outside"
