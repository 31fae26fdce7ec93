import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def norm(x, w, b, y, means, invs, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    live = cols < N
    v = tl.load(x + row * N + cols, live, 0.0)
    mean = tl.sum(v, 0) / N
    v = tl.where(live, v - mean, 0.0)
    inv = 1.0 / tl.sqrt(tl.sum(v * v, 0) / N + 1e-5)
    tl.store(means + row, mean)
    tl.store(invs + row, inv)
    tl.store(y + row * N + cols, v * inv * tl.load(w + cols, live, 0.0) + tl.load(b + cols, live, 0.0), live)


@triton.jit
def input_grad(dy, x, w, means, invs, dx, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    live = cols < N
    inv = tl.load(invs + row)
    unit = tl.where(live, (tl.load(x + row * N + cols, live, 0.0) - tl.load(means + row)) * inv, 0.0)
    g = tl.load(dy + row * N + cols, live, 0.0) * tl.load(w + cols, live, 0.0)
    tl.store(dx + row * N + cols, inv * (g - tl.sum(g, 0) / N - unit * (tl.sum(g * unit, 0) / N)), live)


@triton.jit
def affine_grad(dy, x, means, invs, dw, db, M, N, BLOCK: tl.constexpr):
    cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sum_w = tl.zeros([BLOCK], tl.float32)
    sum_b = tl.zeros([BLOCK], tl.float32)
    for start in range(0, M, 32):
        r = start + tl.arange(0, 32).to(tl.int64)[:, None]
        mask = (r < M) & (cols[None, :] < N)
        g = tl.load(dy + r * N + cols[None, :], mask, 0.0)
        v = tl.load(x + r * N + cols[None, :], mask, 0.0)
        sum_w += tl.sum(g * ((v - tl.load(means + r, r < M, 0.0)) * tl.load(invs + r, r < M, 0.0)), 0)
        sum_b += tl.sum(g, 0)
    tl.store(dw + cols, sum_w, cols < N)
    tl.store(db + cols, sum_b, cols < N)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b):
        N = w.numel()
        M = x.numel() // N
        y, means, invs = torch.empty_like(x), x.new_empty(M), x.new_empty(M)
        norm[(M,)](x, w, b, y, means, invs, N, triton.next_power_of_2(N))
        ctx.save_for_backward(x, w, means, invs)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, w, means, invs = ctx.saved_tensors
        N = w.numel()
        M = x.numel() // N
        dy, dx, dw, db = dy.contiguous(), torch.empty_like(x), torch.empty_like(w), torch.empty_like(w)
        input_grad[(M,)](dy, x, w, means, invs, dx, N, triton.next_power_of_2(N))
        affine_grad[(triton.cdiv(N, 128),)](dy, x, means, invs, dw, db, M, N, 128)
        return dx, dw, db


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        assert x.dtype == weight.dtype == bias.dtype == torch.float32
        assert x.shape[-weight.dim() :] == weight.shape == bias.shape and 0 < weight.numel() <= 65536
        return Norm.apply(x.contiguous(), weight.contiguous(), bias.contiguous())
