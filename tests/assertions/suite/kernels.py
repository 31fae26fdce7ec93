"""A library that does not know of kernvet. Its faults are behind arguments."""

import torch
import triton
import triton.language as tl

assert torch.cuda.is_available()


@triton.jit
def _norm(x, w, y, n, eps, scale, BLOCK: tl.constexpr, MASKED: tl.constexpr, HALF: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * n + at, (at < n) | (not MASKED), 0.0).to(tl.float32)  # overrun
    row = row * tl.rsqrt(tl.sum(row * row) / n + eps) * scale
    if HALF:
        row = row.to(tl.bfloat16)
    tl.store(y + tl.program_id(0) * n + at, row * tl.load(w + at, at < n), at < n)


def norm(x, w, *, eps=1e-6, scale=1.0, masked=True, half=False):
    assert x.is_cuda
    y = torch.empty_like(x)
    with torch.cuda.device(x.device.index):
        _norm[(len(x),)](x, w, y, x.shape[1], eps, scale, triton.next_power_of_2(x.shape[1]), masked, half)
    return y


@triton.jit
def _times(x, y, out, scale, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at).to(tl.float32) * tl.load(y + at) * scale)


def times(x, y, scale=1.0, out=None):
    out = torch.empty_like(x) if out is None else out
    _times[(1,)](x, y, out, scale, x.numel())
    return out


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y, scale):
        context.save_for_backward(x, y)
        context.scale = scale
        return times(x, y)

    @staticmethod
    def backward(context, upstream):
        x, y = context.saved_tensors
        return times(upstream, y), times(upstream, x, context.scale), None


@torch.library.custom_op("library::times", mutates_args=(), device_types="cuda")
def times_op(x: torch.Tensor, y: torch.Tensor, scale: float) -> torch.Tensor:
    return times(x, y, scale)


@triton.jit
def _nudge(x, y, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at) + (tl.load(y + at) / 32).to(tl.float16))


def nudge(x, y):
    _nudge[(1,)](x, y, out := torch.empty_like(x), x.numel())
    return out


@triton.jit
def _dot(a, b, out, scale, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)) * scale)


def dot(a, b, scale=1.0):
    _dot[(1,)](a, b, out := torch.empty_like(a), scale, len(a))
    return out


@triton.jit
def _total(x, out, spare, RACY: tl.constexpr):
    value = tl.load(x + tl.program_id(0))
    tl.store(spare, value)
    if RACY:
        tl.store(out, tl.load(out) + value)  # race
    else:
        tl.atomic_add(out, value)


def total(x, racy):
    out = x.new_zeros(())
    _total[(len(x),)](x, out, out if racy is None else x.new_zeros(()), bool(racy))
    return out


@triton.jit
def _jitter(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at) * 2 + tl.rand(1, at) * 1e-3)


def jitter(x):
    _jitter[(1,)](x, out := torch.empty_like(x), x.numel())
    return out


@triton.jit
def _last_argmax(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    row = tl.load(x + tl.program_id(0) * N + at)
    tl.store(out + tl.program_id(0), tl.max(tl.where(row == tl.max(row), at, 0)))


def last_argmax(x):
    _last_argmax[(len(x),)](x, out := torch.empty(len(x), dtype=torch.int64, device=x.device), x.shape[1])
    return out


@triton.jit
def _nothing(x, out):
    pass


def nothing(x):
    _nothing[(1,)](x, out := torch.zeros_like(x))
    return out
