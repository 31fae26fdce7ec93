"""What a call's values are taken to promise."""

import pytest
import torch
import torch.nn.functional as F

from kernvet.problems.calls import Variation
from kernvet.problems.laws import law_of
from kernvet.problems.trials import Trials
from kernvet.tensors.trees import Arguments

PROMISES = {
    "probabilities": lambda x: x.softmax(-1),
    "flat probabilities": lambda x: (x / 100).softmax(-1),
    "unit rows": lambda x: F.normalize(x, dim=-1),
    "unit columns": lambda x: F.normalize(x, dim=-2),
    "unit vector": lambda x: F.normalize(x.flatten(), dim=0),
    "standardised rows": lambda x: F.layer_norm(x, x.shape[-1:]),
    "centred rows": lambda x: x - x.mean(-1, keepdim=True),
    "rows scaled to their largest": lambda x: x / x.abs().amax(-1, keepdim=True),
    "symmetric": lambda x: x + x.T,
    "antisymmetric": lambda x: x - x.T,
    "positive definite": lambda x: x @ x.T,
    "dominant diagonal": lambda x: x + 8 * torch.eye(len(x)),
    "orthogonal": lambda x: torch.linalg.qr(x).Q,
    "triangular": torch.tril,
    "sorted": lambda x: x.sort().values,
    "cumulative": lambda x: x.cumsum(0),
    "repeated": lambda x: x[: len(x) // 2].repeat(2, 1),
    "whole": lambda x: (100 * x).round(),
    "masked": lambda x: x.masked_fill(x < -1, -torch.inf),
    "angles": lambda x: torch.arange(x.numel()).view_as(x).cos(),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", PROMISES)
def test_a_tensor_with_structure_is_left_alone(name, dtype):
    for seed in range(5):
        for size in (16, 64):
            torch.manual_seed(seed)
            assert law_of(PROMISES[name](torch.randn(size, size)).to(dtype)) is None, (seed, size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(96,), (8, 96), (64, 64), (2, 4, 32, 16), (128, 2), (256, 512)])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand, lambda shape: 1 + 0.1 * torch.randn(shape)])
def test_independent_draws_are_nearly_always_recognised(draw, shape, dtype):
    torch.manual_seed(0)
    tries = 20 if shape != (256, 512) else 3
    assert sum(law_of(draw(shape).to(dtype)) is not None for _ in range(tries)) >= 0.85 * tries


def vary(reference, *args, kernel=None):
    torch.manual_seed(0)
    given = Arguments.of(args, {})
    return Variation(kernel or reference, reference, given, Trials(reference, given, "cpu"), {}, True)


@pytest.fixture
def x():
    return torch.randn(48, 96, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "statistic", [lambda x: x.mean(1), lambda x: x.abs().amax(0) / 127, lambda x: x.var(1).rsqrt(), torch.tanh]
)
def test_an_argument_that_follows_another_fixes_both(x, statistic):
    other = torch.randn(40, generator=torch.Generator().manual_seed(1))
    assert set(vary(lambda x, s, other: x.sum() + s.sum() + other, x, statistic(x), other).laws) == {"2"}


def test_what_only_the_kernel_is_given_fixes_everything(x):
    packed = x.flip(0).half()
    assert "ignores" in vary(lambda x, saved: x + 1, x, x.mean()).fixed
    assert "holds a tensor" in vary(lambda x: x + 1, x, kernel=lambda x: packed.flip(0) + 1).fixed
    assert not vary(lambda x: x + packed, x, kernel=lambda x: packed + x).fixed


@pytest.mark.parametrize(
    ("extra", "lengths"),
    [
        (1e-6, [48, 96]),
        (-1, [48, 96]),
        (torch.ones(96), [48, 96]),
        (torch.arange(96.0), [48]),
        (96**-0.5, [48]),
        (48 * 96, []),
        (torch.tensor([5, 7]), [48, 96]),
        (torch.tensor([0, 48]), [96]),
    ],
)
def test_a_length_is_a_size_only_if_nothing_else_speaks_of_it(x, extra, lengths):
    assert vary(lambda x, extra: (x + 1, extra + 1), x, extra).lengths == lengths


def test_a_length_that_a_wrapper_spells_out_stays(x):
    columns = x.shape[1]
    assert vary(lambda x: x + 1, x, kernel=lambda x: x.view(48, -1) + 1).lengths == [96]
    assert 96 not in vary(lambda x: x + 1, x, kernel=lambda x: x.view(-1, columns) + 1).lengths


def test_a_fresh_draw_keeps_the_layout_and_the_range(x):
    variation = vary(lambda x: x + 1, x.T)
    same, resized = variation.draw(1, {})["0"], variation.draw(1, {48: 5})["0"]
    assert same.stride() == x.T.stride() and resized.shape == (96, 5) and resized.T.is_contiguous()
    assert not torch.equal(same, x.T) and x.min() <= same.min() < same.max() <= x.max()
