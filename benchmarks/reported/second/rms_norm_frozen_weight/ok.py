import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def norm(x, w, y, inv, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    v = tl.load(x + row * N + cols, cols < N, 0.0)
    r = 1.0 / tl.sqrt(tl.sum(v * v, 0) / N + 1e-5)
    tl.store(inv + row, r)
    tl.store(y + row * N + cols, v * r * tl.load(w + cols, cols < N, 0.0), cols < N)


@triton.jit
def norm_grad(dy, x, w, inv, dx, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    r = tl.load(inv + row)
    unit = tl.load(x + row * N + cols, cols < N, 0.0) * r
    g = tl.load(dy + row * N + cols, cols < N, 0.0) * tl.load(w + cols, cols < N, 0.0)
    tl.store(dx + row * N + cols, r * (g - unit * (tl.sum(g * unit, 0) / N)), cols < N)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        M, N = x.shape
        y, inv = torch.empty_like(x), x.new_empty(M)
        norm[(M,)](x, w, y, inv, N, triton.next_power_of_2(N))
        ctx.save_for_backward(x, w, inv)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, w, inv = ctx.saved_tensors
        M, N = x.shape
        dx = torch.empty_like(x)
        norm_grad[(M,)](dy.contiguous(), x, w, inv, dx, N, triton.next_power_of_2(N))
        return dx, (dy * (x * inv[:, None])).sum(0)


class ModelNew(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden))

    def forward(self, x):
        assert x.dtype == self.weight.dtype == torch.float32 and x.shape[-1] == len(self.weight) <= 65536
        return Norm.apply(x.reshape(-1, x.shape[-1]).contiguous(), self.weight).view(x.shape)
