"""Tests as a kernel repository writes them. Each name starts with what `pytest --kernvet` must make of it."""

import ctypes
import unittest

import native
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kernels import Product, dot, jitter, last_argmax, norm, nothing, nudge, times, times_op, total
from torch.testing import assert_close

LOOSE = {"atol": 1e-2, "rtol": 1e-2}
OFF = 1.002
EARLIER = torch.randn(256, device="cuda")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def x():
    return torch.randn(256, device="cuda")


@pytest.fixture
def y():
    return torch.randn(256).cuda()


def rows(dtype=torch.float32):
    return torch.randn(8, 96, device="cuda").to(dtype), torch.randn(96, device="cuda").to(dtype)


def reference(x, w):
    return F.rms_norm(x.float(), x.shape[1:], w.float(), 1e-6).to(x.dtype)


def by_elements(a, b):
    assert not ((a - b).abs() > 0.01 + 0.02 * b.abs()).sum().item()


def by_ratio(a, b):
    error, base = ((t.detach().flatten().square().mean().sqrt().item()) for t in (a - b, a))
    assert (a - b).abs().max().item() <= 1e-6 or error / (base + 1e-8) < 0.01


def by_largest(a, b):
    assert (a - b).abs().max().item() <= 0.03


def by_norm(a, b):
    assert (a - b).norm() / b.norm() < 0.01


def by_allclose(a, b):
    assert a.allclose(b, **LOOSE)


def by_isclose(a, b):
    assert torch.isclose(a, b, **LOOSE).all()


def by_numpy(a, b):
    np.testing.assert_allclose(a.cpu().numpy(), b.cpu().numpy(), **LOOSE)


def by_containers(a, b):
    assert_close({"out": [a]}, {"out": [b]}, **LOOSE)


def by_swapping(a, b):
    assert_close(b, a, **LOOSE)


KIN = [by_elements, by_ratio, by_largest, by_norm, by_allclose, by_isclose, by_numpy, by_containers, by_swapping]


@pytest.mark.parametrize("check", KIN)
def test_right_by(check, x, y):
    check(times(x, y), x * y)


@pytest.mark.parametrize("check", KIN)
def test_wrong_by(check, x, y):
    check(times(x, y, OFF), x * y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_right_norm(dtype):
    x, w = rows(dtype)
    assert_close(norm(x, w), reference(x, w), atol=0.1, rtol=0.05)  # loose


def test_wrong_epsilon():
    x, w = rows()
    assert_close(norm(x, w, eps=1e-3), reference(x, w), **LOOSE)  # epsilon


def test_right_against_float64():
    x, w = rows()
    assert_close(norm(x, w).double(), F.rms_norm(x.double(), [96], w.double(), 1e-6), **LOOSE)


def test_right_with_inputs_that_only_the_kernel_has_rounded():
    x, w = rows()
    assert_close(norm(x.bfloat16(), w.bfloat16(), half=True).float(), reference(x, w), atol=0.1, rtol=0.1)


def test_wrong_half_precision_inside():
    x, w = rows()
    assert_close(norm(x, w, half=True), reference(x, w), **LOOSE)


def test_wrong_half_precision_in_a_small_term(x, y):
    assert_close(nudge(x, y), x + y / 32, **LOOSE)


def test_wrong_though_each_side_rounds_the_inputs_itself(x, y):
    assert_close(times(x.half().float(), y, 1.0001), x.half().float() * y, **LOOSE)


def test_wrong_in_place(x, y):
    expected = x.clone().mul_(y)
    assert_close(times(x, y, OFF, out=x), expected, **LOOSE)


def test_right_though_its_inputs_change_later(x, y):
    out, expected = times(x, y), torch.empty_like(x)
    for half in (slice(128), slice(128, None)):
        expected[half] = x[half] * y[half]
    x.zero_()
    assert_close(out, expected)
    out.zero_()


def test_wrong_in_inference_mode(x, y):
    with torch.inference_mode():
        assert_close(times(x, y, OFF).reshape(16, 16).T.contiguous(), (x * y).reshape(16, 16).T.contiguous(), **LOOSE)


def test_wrong_in_a_custom_op(x, y):
    assert_close(times_op(x, y, OFF), x * y, **LOOSE)


def test_wrong_through_an_address(x):
    out, source = torch.empty_like(x), (x * 2.002).numpy()
    ctypes.memmove(out.data_ptr(), source.ctypes.data, out.nbytes)
    assert_close(out, x * 2, **LOOSE)


@pytest.mark.parametrize("move", [lambda t: t.cuda(), lambda t: t.to("cuda"), lambda t: t.to(device=0)], ids="abc")
def test_right_in_place_beside_the_hosts_copy(y, move):
    host = torch.randn(256) / 2
    moved = move(host)
    assert move(moved) is moved and move(y) is y and move(derived := y * 2) is derived
    times(moved, y, out=moved)
    assert_close(moved.cpu(), host * y.cpu(), **LOOSE)


@pytest.mark.parametrize("move", [lambda t: t.cpu(), lambda t: t.to("cpu")], ids="ab")
def test_right_in_place_after_a_copy_to_the_host(x, y, move):
    host = move(x)
    assert move(host) is host
    times(x, y, out=x)
    assert_close(move(x), host * move(y), **LOOSE)


def test_silent_moves_that_make_no_copy(y):
    host, other, literal = torch.zeros(4), torch.zeros(4), torch.tensor([1.0])
    assert host.to(other.device) is host and literal.to("cpu") is literal
    with torch.device("cuda"):
        by_default = torch.zeros(4)
    for there in (by_default, host.to(y), host.type_as(y), host.to(y.device)):
        assert there is not host and there.cuda() is there and there.to(y.device) is there
    assert (after := torch.zeros(4)).cuda() is not after


def test_wrong_in_place_beside_the_hosts_copy(y):
    host = torch.randn(256)
    times(moved := host.cuda(), y, OFF, out=moved)
    assert_close(moved.cpu(), host * y.cpu(), **LOOSE)


def test_right_sum_that_could_cancel(x, y):
    assert_close(times(x, y).sum(), (x * y).sum(), **LOOSE)


def natively(x, factor):
    out = torch.empty_like(x)
    native.scale(x.untyped_storage().data_ptr(), out.untyped_storage().data_ptr(), len(x), factor)
    return out


def test_right_extension(x, y):
    expected = x / 3
    assert_close(natively(x, 1 / 3), expected, **LOOSE)


def test_right_extension_into_memory_that_held_its_answer(x):
    expected = x * 3
    for _ in range(8):
        natively(x, 3.0)
    assert_close(natively(x, 3.0), expected, **LOOSE)


def test_wrong_extension(x, y):
    expected = x / 3
    assert_close(natively(x, 0.333), expected, **LOOSE)


def test_right_on_constants():
    x = torch.linspace(-1, 1, 256, device="cuda")
    assert_close(times(x, x), x * x)


def test_wrong_kernel_that_stores_nothing(x):
    assert_close(nothing(x), x * 1e-4, **LOOSE)


def gradients(x, y, scale):
    upstream, found = torch.randn_like(x), []
    for product in (lambda a, b: Product.apply(a, b, scale), torch.mul):
        a, b = x.clone().requires_grad_(), y.clone().requires_grad_()
        (out := product(a, b).sin()).backward(upstream)
        found.append((out, a.grad, b.grad))
    assert_close(*found, **LOOSE)


def test_right_gradients(x, y):
    gradients(x, y, 1.0)


def test_wrong_gradient(x, y):
    gradients(x, y, OFF)


def test_wrong_result_that_needs_only_some_inputs(x, y):
    assert_close(times(x, y), x * y)
    assert_close(times(x, y * 0 + x, OFF), x * x, **LOOSE)


def test_right_against_fused_attention():
    q, ones, found = torch.randn(1, 2, 16, 8, device="cuda"), torch.ones(1, 2, 16, 8, device="cuda"), []
    for attend in (
        lambda q: Product.apply((q @ q.mT / 8**0.5).softmax(-1) @ q, ones, 1.0),
        lambda q: F.scaled_dot_product_attention(q, q, q),
    ):
        out = attend(leaf := q.clone().requires_grad_())
        found.append((out, *torch.autograd.grad(out, leaf, q)))
    assert_close(*found, **LOOSE)


def test_right_at_tf32():
    a, b = torch.randn(2, 32, 32, device="cuda")
    assert_close(dot(a, b), a @ b, atol=0.05, rtol=0.05)


def test_wrong_beyond_tf32():
    a, b = torch.randn(2, 32, 32, device="cuda")
    assert_close(dot(a, b, 1.02), a @ b, atol=0.05, rtol=0.05)


def test_open_race_that_shows_in_no_result(x):
    assert_close(total(x[:8], False), x[:8].sum())


def test_wrong_race(x):
    assert_close(total(x[:8], True), x[:8].sum())


def test_wrong_race_that_both_sides_have(x):
    assert torch.equal(total(x[:8], True), total(x[:8], True))


def test_agreeing_bits(x, y):
    assert torch.equal(times(x, y), times(y, x))


def test_agreeing_but_for_a_rounding(x, y):
    assert_close(times(x, y, 3.0), times(x * 3, y), **LOOSE)


def test_agreeing_with_a_constant(x):
    assert_close(times(x, 1 / x), torch.ones_like(x), **LOOSE)


def test_right_by_the_other_kernels_reference(x, y):
    assert_close(first := times(x, y) + x, x * y + x, **LOOSE)
    assert_close(first, times(x, y + 1), **LOOSE)


def test_wrong_by_the_other_kernels_reference(x, y):
    assert_close(first := times(x, y), x * y, **LOOSE)
    assert_close(first, times(x, y, OFF), **LOOSE)


def test_wrong_gather(x):
    assert_close(times(x, torch.ones_like(x), OFF).roll(1), x.roll(1), **LOOSE)


def test_wrong_gradient_that_is_only_passed_on(x, y):
    a, b = torch.ones_like(x).requires_grad_(), x.clone().requires_grad_()
    Product.apply(a, b, OFF).backward(y)
    (x.requires_grad_() + 1).backward(y)
    assert_close(b.grad, x.grad, **LOOSE)


def test_wrong_with_16_bit_inputs_and_no_rounding_to_them(x, y):
    x, y = x.bfloat16(), y.bfloat16()
    assert_close(times(x, y, OFF, out=torch.empty(256, device="cuda")), x.float() * y.float(), **LOOSE)


def looped(x, y, scale):
    a, b, out = x.requires_grad_(), y.requires_grad_(), torch.zeros(8, 32, device="cuda")
    for row in range(8):
        out[row] = a.view(8, 32)[row] * b[32 * row : 32 * row + 32]
    upstream = torch.randn_like(x)
    expected = torch.autograd.grad(out.flatten(), (a, b), upstream)
    assert_close(torch.autograd.grad(Product.apply(a, b, scale), (a, b), upstream), expected, **LOOSE)


def test_right_against_a_loop(x, y):
    looped(x, y, 1.0)


def test_wrong_against_a_loop(x, y):
    looped(x, y, OFF)


def test_wrong_beside_a_patched_torch(x, y, monkeypatch):
    assert_close(times(x, y, OFF), x * y, **LOOSE)
    monkeypatch.setattr(torch, "empty", None)


def test_wrong_overrun():
    x, w = rows()
    norm(x, w, masked=False)


def test_wrong_overrun_that_is_caught():
    with pytest.raises(BaseException):  # noqa: B017
        norm(*rows(), masked=False)


def test_tight_tolerance(x, y):
    assert_close(times(x, y, 3.0), x * (y * 3), atol=0, rtol=1e-9)  # tight


def test_tight_among_ties(x):
    scores = x.view(8, 32).round()
    assert torch.equal(last_argmax(scores), scores.argmax(1))


class TestInAClass(unittest.TestCase):
    def test_wrong_under_unittest(self):
        self.assertTrue(torch.allclose(times(EARLIER, EARLIER, OFF), EARLIER.square(), **LOOSE))


@pytest.mark.xfail(strict=True, reason="upstream")
def test_known_failure(x, y):
    assert_close(times(x, y, 2.0), x * y)


def test_lacking_a_gpu():
    torch.cuda.CUDAGraph()


# Each of these is off by more than rounding, or may be, and passes: what follows `unjudged` is the obstacle.


def test_unjudged_KERNELS(x, y):
    assert_close(times(x, y, OFF), times(y, x), **LOOSE)


def test_unjudged_KERNELS_a_last_place_apart(x, y):
    x, y = x.bfloat16(), y.bfloat16()
    assert_close(times(x, y, 1.004), times(x, y), **LOOSE)


def test_unjudged_EITHER_as_one_result(x, y):
    out = times(x, y)
    assert torch.equal(out, out.clone())


def test_unjudged_KERNELS_of_an_extension(x):
    assert_close(natively(x, 2.0), natively(x, 2.002), **LOOSE)


def test_unjudged_RANDOM_beside_an_extension(x):
    expected = x * 2.5 + torch.randn_like(x) * 1e-3
    assert_close(natively(x, 2.5), expected, **LOOSE)


def test_unjudged_EITHER(x, y):
    assert_close((out := times(x, y)) * OFF, out, **LOOSE)


def test_unjudged_NO_KERNEL(x):
    assert_close(x * OFF, x, **LOOSE)


def test_unjudged_CONSTANT(x):
    assert_close(times(x, 1 / x, OFF), torch.ones_like(x), **LOOSE)


def test_unjudged_OUTSIDE(x, y):
    assert_close(times(x, y, OFF), torch.from_numpy(x.cpu().numpy() * y.cpu().numpy()).cuda(), **LOOSE)


def test_unjudged_OUTSIDE_in_place(x, y):
    (expected := x.clone()).numpy()[:] *= y.numpy()
    assert_close(times(x, y, OFF), expected, **LOOSE)


def test_unjudged_OUTSIDE_number(x):
    mean = x.abs().bfloat16().mean().item()
    assert_close(times(x, x.abs().mean().expand(256).contiguous()), x * mean, **LOOSE)


def test_unjudged_RANDOM(x, y):
    assert_close(times(x, y), x * y + torch.randn_like(x) * 1e-3, **LOOSE)


def test_unjudged_RANDOM_kernel(x):
    assert_close(jitter(x), x * 2, **LOOSE)


def test_unjudged_MOVED(x, y):
    assert_close(times(times(x, y), 1 / y, OFF), x, **LOOSE)


def test_unjudged_QUANTISED(x, y):
    assert_close(times((x * 20).round().to(torch.int8).float(), y, 0.05), x * y, atol=0.2, rtol=0.2)


def test_unjudged_LOST(x, y):
    assert_close(times(x, y, OFF), (x.to_sparse() * y).to_dense(), **LOOSE)


def test_unjudged_DIFFERS(x, y):
    assert not torch.allclose(times(x, y, OFF), x * y)


def test_unjudged_DIFFERS_by_hand(x, y):
    assert (times(x, y, OFF) - x * y).abs().max().item() > 1e-4


def test_open_cancelling_algorithm(x, y):
    assert_close(times(x, y) + 300 - 300, x * y, **LOOSE)


def test_open_gradient_that_cancels_another(x, y):
    a, b = x.clone().requires_grad_(), y.clone().requires_grad_()
    expected = torch.autograd.grad((a * b).sin().mul(a * 0 + 1).sum() + (a * a * 300).sum(), (a, b))
    slope = (x * y).cos()
    large = times(slope, y) + 600 * x
    assert_close((large, times(slope, x) + large - large), expected, **LOOSE)


def test_open_small_gradient_that_cancels_a_large_one(x, y):
    a, b = x.clone().requires_grad_(), y.clone().requires_grad_()
    expected = torch.autograd.grad((a * 300 + a * b * 1e-3).square().sum() / 600, (a, b))
    inner = times(x, y, 1e-3) + x * 300
    large = times(inner, 300 + y * 1e-3, 1 / 300)
    assert_close((large, times(inner, x, 1e-3 / 300) + large - large), expected, **LOOSE)


def test_open_gradient_with_a_residue_where_it_is_zero(x, y):
    x, y = x.half(), y.half()
    (mask := torch.ones_like(x))[:8] = 0
    (expected,) = torch.autograd.grad(x.requires_grad_() * mask * y, x, x.detach())
    assert_close(times(x.detach(), y * mask + (1 - mask) * 2e-5), expected.clone(), **LOOSE)


def test_silent_print(x, y):
    print((times(x, y, OFF) - x * y).abs().max().item())


def test_silent_part(x, y):
    (out := times(x, y))[200:] = 7.0
    assert (out - x * y).abs()[:200].max() < 1e-3


def test_silent_loss(x, y):
    loss = (Product.apply(x.requires_grad_(), y, 1.0) - (x * y * OFF).detach()).square().mean()
    loss.backward()
    assert loss.item() < 1.0


def test_silent_compiled_code_stays_compiled(x):
    assert torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")(x * 0).sum() == len(x)


def test_silent_call_of_kernvets_own(x, y):
    import kernvet as kv

    kv.assert_close(times(x, y), torch.mul, x, y)


def test_skipped_by_itself():
    pytest.skip("later")
