"""Which failures are told a precision: all that round to one, and no slip that merely fits one."""

import pytest
import torch
import torch.nn.functional as F

import kernvet as kv


def tf32(x):
    return (x.contiguous().view(torch.int32) & -8192).view(torch.float32)


def fp16(x):
    return x.half().float()


def bf16(x):
    return x.bfloat16().float()


def normal(*shapes):
    return lambda: [torch.randn(shape) for shape in shapes]


def uniform(*shapes):
    return lambda: [torch.rand(shape) for shape in shapes]


def rms_norm(x, w, eps=1e-5):
    return (x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt() * w).to(x.dtype)


def small(dtype):
    return lambda: [(torch.randn(16, 256) * 0.04).to(dtype), torch.randn(256).to(dtype)]


def mlp(x, up, down, hidden=lambda h: h, operand=lambda t: t):
    return x + operand(hidden(F.gelu(operand(x) @ operand(up) / 8))) @ operand(down) / 16


def attention(q, k, v, operand=lambda t: t):
    scores = operand(q) @ operand(k).T / 8
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return operand(weights) @ operand(v) / weights.sum(-1, keepdim=True)


def softmax_of_halves(x):
    weights = fp16((x - x.amax(-1, keepdim=True)).exp())
    return weights / weights.sum(-1, keepdim=True)


def mean(x):
    return x.mean(1)


def misread(x, terms):
    """Rows that start `terms` too early."""
    return x.flatten().roll(terms).view_as(x)


PRODUCT, POSITIVE = normal((32, 256), (256, 32)), uniform((24, 2048), (2048, 24))
MLP, HEADS = normal((32, 64), (64, 256), (256, 64)), normal((64, 64), (64, 64), (64, 64))
ROUNDED = {
    "truncated operands": ("tf32", torch.matmul, lambda a, b: tf32(a) @ tf32(b), PRODUCT),
    "truncated positive operands": ("tf32", torch.matmul, lambda a, b: tf32(a) @ tf32(b), POSITIVE),
    "truncated, small": ("tf32", torch.matmul, lambda a, b: tf32(a) @ tf32(b), normal((2, 64), (64, 2))),
    "one operand": ("bf16", torch.matmul, lambda a, b: a @ bf16(b), PRODUCT),
    "positive operands": ("bf16", torch.matmul, lambda a, b: bf16(a) @ bf16(b), POSITIVE),
    "convolution": ("tf32", F.conv2d, lambda x, w: F.conv2d(tf32(x), tf32(w)), normal((2, 8, 9, 9), (8, 8, 3, 3))),
    "two layers": ("tf32", mlp, lambda *t: mlp(*t, operand=tf32), MLP),
    "hidden layer": ("bf16", mlp, lambda *t: mlp(*t, hidden=bf16), MLP),
    "attention": ("bf16", attention, lambda *t: attention(*t, operand=bf16), HEADS),
    "result": ("fp16", torch.sigmoid, lambda x: fp16(x.sigmoid()), normal((8, 64))),
    "argument": ("fp16", torch.tanh, lambda x: fp16(x).tanh(), normal((8, 64))),
    "three numbers": ("bf16", mean, lambda x: bf16(mean(x)), normal((3, 64))),
    "terms of a few sums": ("bf16", mean, lambda x: mean(bf16(x)), normal((8, 512))),
    "norm": ("bf16", rms_norm, lambda x, w: rms_norm(x.bfloat16(), w).float() * 1, normal((16, 256), 256)),
    "norm in float16": ("bf16", rms_norm, lambda x, w: rms_norm(bf16(x), bf16(w)).half(), small(torch.half)),
    "inside an op": ("fp16", lambda x: x.softmax(-1), softmax_of_halves, normal((16, 256))),
}
SLIPS = {
    "n for n - 1": (lambda x: x.var(-1), lambda x: x.var(-1, correction=0), normal((64, 4096))),
    "doubled epsilon": (rms_norm, lambda x, w: rms_norm(x, w, 2e-5), small(torch.float)),
    "doubled epsilon in float16": (rms_norm, lambda x, w: rms_norm(x, w, 2e-5), small(torch.half)),
    "doubled epsilon after a product": (
        lambda a, b: rms_norm(a @ b / 128, 1),
        lambda a, b: rms_norm(a @ b / 128, 1, 2e-5),
        PRODUCT,
    ),
    "wrong stride": (mean, lambda x: mean(x.view(x.shape[::-1]).T), uniform((8, 16384))),
    "a few misread terms": (mean, lambda x: mean(misread(x, 1)), uniform((512, 256))),
    "misread terms of a product": (torch.matmul, lambda a, b: misread(a, 1) @ b.roll(1, 0), POSITIVE),
    "dropped term": (torch.matmul, lambda a, b: a[:, 1:] @ b[1:], POSITIVE),
    "dropped term of one number": (torch.mean, lambda x: x[:-1].sum() / len(x), uniform(2048)),
    "a constant": (torch.mean, lambda x: torch.tensor(0.5), uniform(2**15)),
    "another formula": (F.gelu, lambda x: F.gelu(x, approximate="tanh"), uniform((32, 64))),
    "faint branch": (lambda x, y: x + y / 4096, lambda x, y: x + y.T / 4096, normal((64, 64), (64, 64))),
}


@pytest.mark.parametrize(("precision", "reference", "candidate", "inputs"), ROUNDED.values(), ids=ROUNDED)
def test_rounding_is_told_the_precision_that_passes_it(under, precision, reference, candidate, inputs):
    judge = under(None, reference, *(args := inputs()))
    assert judge(candidate(*args)).behaves_like == precision
    assert judge(candidate(*args), precision).standing == "inside"


@pytest.mark.parametrize(("reference", "candidate", "inputs"), SLIPS.values(), ids=SLIPS)
def test_a_slip_that_fits_a_precision_is_not_told_it(under, reference, candidate, inputs):
    comparison = under(None, reference, *(args := inputs()))(candidate(*args))
    assert comparison.fits and comparison.behaves_like is None


def test_indices_are_told_a_precision_only_if_it_picks_them(under):
    def scores(q, k):
        return q @ k.T

    q, k = torch.randn(64, 64), torch.randn(512, 64)
    judge = under(kv.TopK(scores=scores), lambda q, k: scores(q, k).topk(32).indices, q, k)
    assert judge(scores(bf16(q), bf16(k)).topk(32).indices).behaves_like == "bf16"
    slip = judge((scores(q, k) + torch.arange(512) / 2**14).topk(32).indices)
    assert slip.fits and slip.behaves_like is None
