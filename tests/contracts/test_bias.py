"""A last rounding with a direction, and the honest errors that lean as far."""

import pytest
import torch
import torch.nn.functional as F

BF16, FP16 = torch.bfloat16, torch.float16


def directed(wide, dtype, goal):
    """Rounded toward `goal`, a function of the value."""
    near = wide.to(dtype)
    beyond = (near.float() - wide) * (goal(wide) - wide).sign() < 0
    return torch.where(beyond, near.nextafter(goal(wide).to(dtype)), near)


GOALS = {
    "toward zero": torch.zeros_like,
    "away from zero": lambda y: y * 4,
    "down": lambda y: torch.full_like(y, -1e4),
    "up": lambda y: torch.full_like(y, 1e4),
}


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def flash(q, k, v, dtype):
    scores = q @ k.mT / 8
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights.to(dtype).float() @ v / weights.sum(-1, keepdim=True)


# The reference, and the shapes of its inputs.
KERNELS = {
    "silu": (F.silu, [(64, 256)]),
    "sum of two": (torch.add, [(16, 256)] * 2),
    "softmax": (lambda x: x.softmax(-1), [(64, 128)]),
    "product": (torch.matmul, [(48, 128), (128, 48)]),
    "attention": (attention, [(128, 64)] * 3),
}


def case(under, name, dtype):
    function, shapes = KERNELS[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    wide = [x.float() for x in inputs]
    judge = under(None, lambda *xs: function(*(x.float() for x in xs)).to(dtype), *inputs)
    return judge, flash(*wide, dtype) if name == "attention" else function(*wide)


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("name", KERNELS)
def test_a_truncating_cast_fails_at_any_precision(under, name, dtype):
    judge, wide = case(under, name, dtype)
    assert judge(wide.to(dtype)).standing == "inside"
    for precision in (None, "bf16"):
        found = judge(directed(wide, dtype, torch.zeros_like), precision)
        assert (found.standing, found.probe, found.fits) == ("outside", "precision", None)
        assert "toward zero" in found.message


@pytest.mark.parametrize("direction", GOALS)
def test_each_direction_is_named(under, direction):
    judge, wide = case(under, "product", BF16)
    assert f"rounded to bfloat16 {direction}," in judge(directed(wide, BF16, GOALS[direction])).message


def test_a_cast_that_is_widened_again_is_seen(under):
    x = torch.randn(64, 64)
    judge = under(None, lambda x: x.exp().bfloat16().float(), x)
    assert judge(directed(x.exp(), BF16, torch.zeros_like).float()).probe == "precision"


def test_other_roundings_without_a_direction_pass(under):
    judge, wide = case(under, "sum of two", BF16)
    for added in (0x8000, torch.randint(2**16, wide.shape, dtype=torch.int32)):  # ties away from zero; stochastic
        assert judge(((wide.view(torch.int32) + added) & -65536).view(torch.float32).bfloat16()).standing == "inside"


DRAWS = {
    "wide": lambda: torch.randn(64, 128),
    "one binade": lambda: 1 + torch.rand(64, 128),
    "narrow": lambda: 1.5 + torch.randn(64, 128) / 50,
    "astride a power of two": lambda: 2 + torch.randn(64, 128) / 20,
    "two clusters": lambda: torch.tensor([1.2, 3.4]).repeat(64) * (1 + torch.randn(64, 128) / 12),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_common_factor_or_offset_is_no_truncation(under, draw):
    """As from a scale that was rounded, or from a matrix unit, whose loss at some length is half a last place."""
    x = draw()
    judge = under(None, lambda x: x.half(), x)
    for size in torch.linspace(-0.6, 0.6, 25) * 2.0**-10:
        assert judge((x * (1 + size)).half()).probe is None
        assert judge((x + size).half()).probe is None


def test_small_terms_that_are_each_rounded_away_are_no_truncation(under):
    """Every step is to nearest, and yet the result is the exact value with its low bits dropped."""
    x = torch.randn(4096).bfloat16()
    x = (x.float() * torch.randint(8, x.shape).exp2()).bfloat16()
    term = (x.float().abs().log2().floor().exp2() * x.sign() * 2**-7 * torch.rand(4096) / 3).bfloat16()

    def total(x, term):
        return x + term + term + term

    judge = under(None, lambda x, term: total(x.float(), term.float()).bfloat16(), x, term)
    assert judge(total(x, term), "bf16").standing == "inside"


@pytest.mark.parametrize("values", [torch.randn(200), torch.randn(100).repeat(100), torch.full((4096,), 0.3)])
def test_few_or_equal_values_show_nothing(under, values):
    assert under(None, lambda x: x.bfloat16(), values)(directed(values, BF16, torch.zeros_like)).standing == "inside"


def test_a_reference_that_truncates_is_matched(under):
    def reference(x):
        return (x.exp().view(torch.int32) & -65536).view(torch.float32).bfloat16()

    x = torch.randn(64, 64)
    assert under(None, reference, x)(reference(x)).standing == "inside"
