import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax(x, y, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * N + cols
    v = tl.load(x + at, cols < N, -float("inf"))
    e = tl.exp(v - tl.max(v, 0))
    tl.store(y + at, e / tl.sum(e, 0), cols < N)


@triton.jit
def softmax_grad(dy, y, dx, N, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * N + cols
    p = tl.load(y + at, cols < N, 0.0)
    g = tl.load(dy + at, cols < N, 0.0)
    tl.store(dx + at, p * (g - tl.sum(p * g, 0)), cols < N)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        y, N = torch.empty_like(x), x.shape[-1]
        softmax[(x.numel() // N,)](x, y, N, triton.next_power_of_2(N))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dx, N = torch.empty_like(y), y.shape[-1]
        softmax_grad[(y.numel() // N,)](dy.contiguous(), y, dx, N, triton.next_power_of_2(N))
        return dx


class ModelNew(nn.Module):
    def forward(self, x):
        assert x.dtype == torch.float32 and 0 < x.shape[-1] <= 2**20
        return Softmax.apply(x)
