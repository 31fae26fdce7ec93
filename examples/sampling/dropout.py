"""Dropout that stores no mask: the backward draws it again from the seed."""

import torch
import triton
import triton.language as tl


@triton.jit
def _drop(x, y, n, p, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, i < n).to(tl.float32)
    tl.store(y + i, tl.where(tl.rand(seed, i) >= p, values / (1 - p), 0.0), i < n)


def _launch(x, p, seed):
    y = torch.empty_like(x := x.contiguous())
    _drop[(triton.cdiv(x.numel(), 4096),)](x, y, x.numel(), p, seed, 4096)
    return y


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p, seed):
        ctx.p, ctx.seed = p, seed
        return _launch(x, p, seed)

    @staticmethod
    def backward(ctx, upstream):
        return _launch(upstream, ctx.p, ctx.seed), None, None


def dropout(x, p, seed):
    return Dropout.apply(x, p, seed)
