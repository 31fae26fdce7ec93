"""The envelope against the bit-exact model of matrix units."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch

from kernvet.contracts.compare import compare
from kernvet.numerics import formats
from kernvet.numerics.envelope import Envelope, Truth

spec = importlib.util.spec_from_file_location("matrix_units", Path(__file__).parents[2] / "benchmarks/matrix_units.py")
model = importlib.util.module_from_spec(spec)
spec.loader.exec_module(model)

E4M3 = torch.float8_e4m3fn


def product(a, b):
    return a.float() @ b.float()


def operands(draw, depth, dtype, side=12):
    return draw(side, depth).to(dtype), draw(depth, side).to(dtype)


def passes(comparison):
    return comparison.standing == "inside" and not comparison.blurred


@pytest.mark.parametrize(
    ("architecture", "form", "terms", "expected"),
    [
        ("ampere", "bf16", [1, 2**-24, 2**-24], 1 + 2**-23),  # each is kept, though float32 would drop it
        ("ampere", "bf16", [1, *[2**-25] * 4], 1),
        ("hopper", "bf16", [1, *[2**-25] * 4], 1 + 2**-23),
        ("hopper", "bf16", [1, 3 * 2**-25], 1),  # cut, and not rounded
        ("hopper", "bf16", [-1, -3 * 2**-25], -1),
        ("hopper", "bf16", [1, *[0] * 14, 2**-24, 2**-24], 1),  # the last is in another block
        ("hopper", "e5m2", [1, 2**-13, 2**-14, 2**-14], 1 + 2**-13),
        ("blackwell", "e5m2", [1, 2**-13, 2**-14, 2**-14], 1 + 2**-12),
        ("cdna3", "bf16", [1, 3 * 2**-24], 1 + 2**-22),  # a tie, to even
    ],
)
def test_the_model_keeps_the_published_bits(architecture, form, terms, expected):
    a = np.array(terms, dtype=float)[:, None]
    assert model.dots(model.UNITS[architecture][form], form, a, np.ones_like(a), np.zeros(1)) == [expected]


@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
@pytest.mark.parametrize(
    ("architecture", "dtype", "depth", "promote", "precision", "dropped"),
    [
        ("ampere", torch.float16, 16, None, None, 16),
        ("ampere", torch.float16, 6144, None, None, 16),
        ("ampere", torch.float32, 1024, None, "tf32", 16),
        ("hopper", torch.float16, 65536, None, None, 128),
        ("blackwell", E4M3, 4096, None, None, 32),
        ("cdna3", torch.bfloat16, 1024, None, None, 16),
        ("hopper", E4M3, 32, 128, None, 16),
        ("hopper", E4M3, 16384, 128, None, 128),
        ("ada", torch.float8_e5m2, 1024, 128, None, 16),
        ("hopper", E4M3, 1024, None, "fp8", 64),
    ],
)
def test_a_units_product_passes_and_a_dropped_block_does_not(
    under, draw, architecture, dtype, depth, promote, precision, dropped
):
    a, b = operands(draw, depth, dtype, side=8)
    judge, result = under(None, product, a, b), model.matmul(architecture, a, b, promote)
    assert passes(judge(result, precision))
    assert judge(result - product(a[:, -dropped:], b[-dropped:]), precision).standing == "outside"


def test_a_known_device_is_held_to_its_own_units():
    torch.manual_seed(0)
    a, b = operands(torch.rand, 4096, torch.float16)

    def run(context):
        with context:
            return {"output": product(a, b)}

    def standing(architecture, units):
        envelope = Envelope(Truth(run), formats.Arithmetic(units=units), 0)
        return compare(envelope, {"output": model.matmul(architecture, a, b)}).standing

    assert standing("hopper", formats.HOPPER) == standing("cdna3", formats.CDNA3) == "inside"
    assert standing("volta", formats.VOLTA) == "inside"
    assert standing("hopper", formats.CDNA3) == standing("volta", formats.HOPPER) == "outside"


UNEVEN = {
    "one large term first": lambda *shape: torch.rand(shape).index_fill(shape.index(max(shape)), torch.tensor(0), 200),
    "decaying": lambda *shape: (
        torch.rand(shape) * torch.linspace(0, -2, max(shape)).exp().view(-1, *[1] * (shape[0] > shape[1]))
    ),
    "heavy tails": lambda *shape: torch.randn(shape).exp().clamp(max=400),
    "skewed about zero": lambda *shape: torch.rand(shape) ** 4 - 0.2,
    "negative": lambda *shape: torch.rand(shape) * (-1 if shape[0] > shape[1] else 1),
    "equal": lambda *shape: torch.full(shape, 0.7),
    "whole numbers": lambda *shape: torch.randint(16, shape).float(),
}


@pytest.mark.parametrize("draw", UNEVEN.values(), ids=UNEVEN)
@pytest.mark.parametrize(("dtype", "promote"), [(torch.float16, None), (E4M3, 128)])
def test_other_values_pass_too(under, draw, dtype, promote):
    a, b = operands(draw, 3072, dtype, side=24)
    assert passes(under(None, product, a, b)(model.matmul("ada", a, b, promote)))


def test_what_units_lose_does_not_average_out(under):
    a, b = operands(torch.rand, 4096, torch.float16, side=32)
    assert passes(under(None, lambda a, b: product(a, b).mean(1), a, b)(model.matmul("ampere", a, b).mean(1)))


@pytest.mark.parametrize(("draw", "depth", "scale"), [(torch.rand, 1024, 1), (torch.randn, 4096, 0.37)])
def test_an_unpromoted_accumulator_needs_its_option_and_is_told_so(under, draw, depth, scale):
    a, b = operands(draw, depth, E4M3, side=32)
    judge = under(None, lambda a, b: (a.float() * scale) @ b.float(), a, b)
    result = model.matmul("hopper", a, b) * scale
    assert (judge(result).standing, judge(result).behaves_like) == ("outside", "fp8")
    assert passes(judge(result, "fp8"))
    assert passes(judge(model.matmul("hopper", a, b, 128) * scale))


def test_a_long_unpromoted_sum_cannot_be_judged_but_a_promoted_one_still_passes(under):
    a, b = operands(torch.rand, 8192, E4M3)
    judge = under(None, product, a, b)
    lost = judge(model.matmul("hopper", a, b), "fp8")
    assert lost.standing == "inside" and lost.blurred
    assert passes(judge(model.matmul("hopper", a, b, 128), "fp8"))


def test_a_reference_that_asks_for_fast_accumulation_allows_it(under):
    a, b = operands(torch.rand, 1024, E4M3, side=16)
    one, result = torch.ones(()), model.matmul("hopper", a, b)
    for fast, standing in ((True, "inside"), (False, "outside")):

        def reference(a, b, fast=fast):
            return torch._scaled_mm(a, b.T.contiguous().T, one, one, out_dtype=torch.float32, use_fast_accum=fast)

        assert under(None, reference, a, b)(result).standing == standing


def test_one_fp8_operand_has_no_short_accumulator(under):
    a, b = operands(torch.rand, 1024, E4M3)
    assert under(None, product, a.half(), b)(model.matmul("hopper", a, b, 128)).standing == "outside"


@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
@pytest.mark.parametrize(("parts", "standing"), [(2, "inside"), (4, "inside"), (8, "inside"), (512, "outside")])
def test_a_few_partial_sums_may_be_added_in_the_allowed_format(under, draw, parts, standing):
    a, b = operands(draw, 4096, torch.bfloat16, side=48)
    judge = under(None, lambda a, b: product(a, b).bfloat16(), a, b)
    result = sum(product(*pair).bfloat16() for pair in zip(a.chunk(parts, 1), b.chunk(parts), strict=True))
    assert judge(result, "bf16").standing == standing


def started_from(start, architecture, form, a, b):
    rows, columns = a.T.double().numpy()[:, :, None], b.double().numpy()[:, None, :]
    return torch.from_numpy(model.dots(model.UNITS[architecture][form], form, rows, columns, start.double().numpy()))


@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
@pytest.mark.parametrize("fused", [False, True])
def test_a_units_accumulator_may_start_from_a_large_addend(under, draw, fused):
    (a, b), start = operands(draw, 4096, torch.float16, side=24), 1e5 * (1 + draw(24, 24))
    judge = under(None, lambda c, a, b: c.addmm(a.float(), b.float()) if fused else c + product(a, b), start, a, b)
    assert passes(judge(started_from(start, "ampere", "fp16", a, b).float()))
    assert judge(start + product(a[:, 256:], b[256:])).standing == "outside"


@pytest.mark.parametrize("depth", [48, 64, 80, 96])
def test_a_unit_that_loses_half_a_last_place_is_not_called_a_truncating_cast(under, depth):
    """After one large term, each small one loses the same share of the result's last place."""
    a, b = operands(torch.rand, depth, torch.float32, side=96)
    a[:, 0], b[0] = (4 + torch.rand(96) * 2).exp2(), (4 + torch.rand(96) * 2).exp2()
    a, b = a.to(E4M3), b.to(E4M3)
    judge = under(None, lambda a, b: product(a, b).bfloat16(), a, b)
    assert passes(judge(model.matmul("hopper", a, b, 128).bfloat16()))
