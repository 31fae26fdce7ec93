"""The envelope and its contracts, without processes."""

import pytest
import torch
import torch.nn.functional as F

from kernvet.contracts.compare import compare
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import Arithmetic
from kernvet.tensors.trees import Outputs


def judge(reference, candidate, *inputs):
    def run(context, function=reference):
        copies = [tensor.clone() for tensor in inputs]
        with context:
            return Outputs.of({"output": function(*copies)}).tensors

    return compare(Envelope(Truth(run), Arithmetic(), 0), run(torch.no_grad(), candidate))


def passes(*arguments):
    comparison = judge(*arguments)
    return comparison.standing == "inside" and not comparison.blurred


def fails(*arguments):
    return judge(*arguments).standing == "outside"


@pytest.fixture(autouse=True, params=[0, 1])
def seed(request):
    torch.manual_seed(request.param)


def serial(terms, start=0.0):
    total = start + torch.zeros_like(terms[0])
    for term in terms:
        total = total + term
    return total


@pytest.mark.parametrize("draw", [torch.rand, torch.randn, lambda *shape: torch.full(shape, 0.1)])
def test_a_sum_may_take_any_order(draw):
    x = draw(4096, 32)
    assert passes(lambda x: x.sum(0), serial, x)
    assert fails(lambda x: x.sum(0), lambda x: serial(x[8:]), x)


def test_an_accumulator_may_start_from_the_bias():
    x, bias = torch.randn(1024, 256), 4096 * torch.randn(256)
    assert passes(lambda x, bias: x.sum(0) + bias, serial, x, bias)


def winograd(x, weight, points):
    """F(m x m, 3x3) by interpolation at m + 1 points and infinity. The image is whole tiles."""
    size = len(points) + 1

    def values_of(degrees):
        powers = torch.tensor(points, dtype=torch.float64)[:, None] ** torch.arange(degrees)
        return torch.cat([powers, torch.eye(degrees)[-1:]])

    back, taps, data = values_of(size - 2).T.float(), values_of(3).float(), values_of(size).inverse().T.float()
    tiles = x.unfold(2, size, size - 2).unfold(3, size, size - 2)
    products = torch.einsum("nchwij,ocij->nohwij", data @ tiles @ data.T, taps @ weight @ taps.T)
    return (back @ products @ back.T).transpose(3, 4).flatten(4).flatten(2, 3)


@pytest.mark.parametrize("points", [(0, 1, -1, 2, -2), (0, 1, -1, 2, -2, 0.5, -0.5)])
@pytest.mark.parametrize("channels", [1, 32])
def test_a_convolution_may_be_winograds_with_large_tiles(points, channels):
    x, weight = torch.randn(2, channels, 26, 26), torch.randn(4, channels, 3, 3)
    assert judge(F.conv2d, lambda x, weight: winograd(x, weight, points), x, weight).standing in ("inside", "marginal")
    assert fails(F.conv2d, lambda x, weight: F.conv2d(x.half().float(), weight), x, weight)
    assert fails(F.conv2d, lambda x, weight: F.conv2d(x, weight) * (1 + 5e-5), x, weight)


def test_one_wrong_element_is_found_and_located():
    def candidate(x):
        y = x.softmax(-1)
        y[3, 77] *= 1.001
        return y

    (mismatch,) = judge(lambda x: x.softmax(-1), candidate, torch.randn(16, 4096)).mismatches
    assert mismatch.index == (3, 77)
    assert mismatch.actual == pytest.approx(1.001 * mismatch.exact, rel=1e-5)


def test_a_bias_below_the_rounding_of_each_element_is_found():
    x = torch.rand(64, 256).bfloat16() + 1
    (mismatch,) = judge(lambda x: x * 3, lambda x: (x.float() * 3.02).bfloat16(), x).mismatches
    assert "lean one way" in mismatch.message


def test_nan_and_infinity_must_be_where_the_reference_has_them():
    x = torch.tensor([-1.0, 0.0, 2.0])
    assert passes(torch.log, lambda x: x.double().log().float(), x)
    assert fails(torch.log, lambda x: x.log().nan_to_num(0.0, neginf=-torch.inf), x)
    assert fails(torch.log, lambda x: x.log().abs(), x)


def test_a_code_may_flip_only_at_its_rounding_boundary():
    def reference(x):
        return (x / 0.037).round().clamp(-127, 127).to(torch.int8)

    x = torch.cat([(torch.arange(-50, 50) + 0.5) * 0.037, torch.randn(4000)])
    down, up = (lambda x, k=k: (x / 0.037 * k).round().clamp(-127, 127).to(torch.int8) for k in (1 - 2e-7, 1 + 2e-7))
    assert not torch.equal(down(x), up(x))
    assert passes(reference, down, x)
    assert passes(reference, up, x)
    assert fails(reference, lambda x: reference(x) + (torch.arange(len(x)) == 2000), x)


def test_a_value_never_parts_from_itself():
    def reference(x):
        return ((y := x.exp()) >= y.amax(-1, keepdim=True)).sum(-1)

    assert fails(reference, lambda x: reference(x) - 1, torch.randn(8, 16))


def tied():
    return torch.randint(4, (8, 64)).float()


def last_first(x, k):
    order = x.flip(-1).argsort(dim=-1, descending=True, stable=True)[:, :k]
    return x.shape[-1] - 1 - order


@pytest.mark.parametrize(
    "reference",
    [lambda x: x.topk(5).indices, lambda x: x.argsort(descending=True)[:, :5], lambda x: x.long().topk(5).indices],
)
def test_any_order_among_ties_passes_and_nothing_else(reference):
    assert passes(reference, lambda x: last_first(x, 5), tied())
    assert fails(reference, lambda x: last_first(x, 1).expand(-1, 5), tied())
    assert fails(reference, lambda x: last_first(-x, 5), tied())
    assert fails(reference, lambda x: last_first(x, 5) - 64, tied())


def test_argmax_may_take_any_of_its_ties():
    assert passes(lambda x: x.argmax(-1).int(), lambda x: last_first(x, 1)[:, 0].int(), tied())


def test_a_stable_sort_has_one_order():
    assert fails(lambda x: x.argsort(descending=True, stable=True), lambda x: last_first(x, 64), tied())


def test_what_is_gathered_must_follow_the_candidates_own_indices():
    def reference(x, payload):
        return (index := x.topk(5).indices), payload.gather(1, index)

    inputs = tied(), torch.randn(8, 64)
    assert passes(reference, lambda x, p: (last_first(x, 5), p.gather(1, last_first(x, 5))), *inputs)
    assert fails(reference, lambda x, p: (last_first(x, 5), reference(x, p)[1]), *inputs)


def test_an_unsorted_topk_may_come_in_any_order():
    def reference(x):
        values, indices = x.topk(5, sorted=False)
        return values.softmax(-1), indices

    x = torch.randn(8, 64)
    assert passes(reference, lambda x: [part.flip(1) for part in reference(x)], x)
    assert fails(reference, lambda x: (reference(x)[0].flip(1), reference(x)[1]), x)
    assert passes(lambda x: x.topk(5, sorted=False).values, lambda x: x.topk(5).values.flip(1), x)


def test_near_ties_of_computed_scores_may_swap():
    a, b = torch.randn(256, 64).bfloat16(), torch.randn(64, 32).bfloat16()
    assert not torch.equal((a @ b).topk(4).indices, (a.float() @ b.float()).topk(4).indices)
    assert passes(lambda a, b: (a @ b).topk(4).indices, lambda a, b: (a.float() @ b.float()).topk(4).indices, a, b)


def in_place(x):
    y = x.clone()
    y[:, ::2].mul_(1 / 3)
    torch.add(y, 0.1, out=y)
    return y.view(-1).cumsum_(0)


OPS = {
    "in place": in_place,
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None] / 4, x[None], is_causal=True),
    "norms": lambda x: F.group_norm(F.rms_norm(x, [16]), 4) + F.instance_norm(x[None])[0],
    "pools": lambda x: F.max_pool2d(F.avg_pool2d(x[None], 3, 1), 2),
    "transposed convolution": lambda x: F.conv_transpose1d(x[None], x.view(16, 4, 4), stride=2),
    "resampling": lambda x: F.interpolate(x[None, None], size=(23, 37), mode="bilinear"),
    "solve": lambda x: torch.linalg.solve(x @ x.T + 16 * torch.eye(16, dtype=x.dtype), x),
    "complex": lambda x: torch.fft.irfft(torch.fft.rfft(x) * torch.view_as_complex(x[0, :2].clone()).conj()),
    "scatter": lambda x: torch.zeros_like(x).index_put((torch.arange(16) % 3,), x, accumulate=True),
    "data-dependent shape": lambda x: x[x > 0].exp(),
    "scalars": lambda x: x / x.abs().max().item() + torch.arange(16) / 4,
    "losses": lambda x: F.cross_entropy(x, torch.arange(16), label_smoothing=0.1) + F.huber_loss(x, x.T),
}


@pytest.mark.parametrize("name", OPS)
def test_torch_and_float64_are_inside_and_a_thousandth_is_not(name):
    reference, x = OPS[name], torch.randn(16, 16)
    assert passes(reference, reference, x)
    assert passes(reference, lambda x: reference(x.double()).float(), x)
    assert fails(reference, lambda x: reference(x) * 1.001, x)


@pytest.mark.parametrize(
    "then",
    [
        lambda i: i + 64 * torch.arange(8)[:, None],
        lambda i: (i // 8, i % 8),
        lambda i: (torch.arange(64) * 7 % 64)[i].int(),
    ],
    ids=["offset", "split", "looked up"],
)
@pytest.mark.parametrize("ordered", [True, False])
def test_integers_computed_from_a_pick_are_traced_to_it(then, ordered):
    def reference(x):
        return then(x.topk(5, sorted=ordered).indices)

    assert passes(reference, lambda x: then(last_first(x, 5)), tied())
    assert fails(reference, lambda x: then(last_first(x, 5)[:, [0, 1, 2, 3, 3]]), tied())
    assert fails(reference, lambda x: then(last_first(-x, 5)), tied())


def test_a_map_of_many_indices_to_one_still_finds_distinct_ones():
    assert passes(lambda x: x.topk(5).indices // 16, lambda x: last_first(x, 5) // 16, tied())


def test_ties_that_no_output_shows_may_break_lowest_first():
    ids, rows = torch.randint(4, (512,)), torch.randn(512, 8)
    assert passes(lambda i, x: x[i.argsort()], lambda i, x: x[i.argsort(stable=True)], ids, rows)
    assert not passes(lambda i, x: x[i.argsort()], lambda i, x: x, ids, rows)


def test_a_residual_of_rounding_is_not_zero():
    assert not passes(lambda x: (x + 1, x - x.bfloat16().float()), lambda x: (x + 1, x * 0), torch.randn(64))


def test_a_scale_may_be_folded_into_a_16_bit_operand():
    q, k = torch.randn(2, 64, 64).bfloat16()
    assert passes(lambda q, k: q.float() @ k.float() * 0.3, lambda q, k: (q * 0.3).float() @ k.float(), q, k)
    assert fails(lambda q, k: q.float() @ k.float(), lambda q, k: (q @ k).float(), q, k)


def test_a_recurrence_may_be_one_product_of_16_bit_operands():
    def reference(k, v):
        state = torch.zeros(16, 16)
        for row, column in zip(k.float(), v.float(), strict=True):
            state = 0.9 * state + row[:, None] * column
        return state

    def chunked(k, v):
        return (k * 0.9 ** torch.arange(31.0, -1, -1)[:, None]).bfloat16().float().T @ v.float()

    assert passes(reference, chunked, *torch.randn(2, 32, 16).bfloat16())


def test_a_row_of_masked_logits_does_not_blur_the_rest():
    def reference(x):
        return x.masked_fill(torch.arange(8)[:, None] > 4, -1e9).softmax(-1)

    assert passes(reference, lambda x: reference(x) * (1 + 4e-7), torch.randn(8, 64))


def test_a_sigmoid_may_go_through_tanh():
    assert passes(torch.sigmoid, lambda x: (x / 2).tanh() / 2 + 0.5, 16 * torch.randn(256))


def test_a_16_bit_product_may_be_quantised():
    a, b = torch.randn(2, 32, 32).bfloat16()
    assert passes(
        lambda a, b: (a @ b).to(torch.float8_e4m3fn), lambda a, b: (a.float() @ b.float()).to(torch.float8_e4m3fn), a, b
    )
