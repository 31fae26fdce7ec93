import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rotate(x, cos, sin, T, HALF, sign, BT: tl.constexpr, BD: tl.constexpr):
    t = (tl.program_id(1) * BT + tl.arange(0, BT))[:, None]
    d = tl.arange(0, BD)[None, :]
    mask = (t < T) & (d < HALF)
    at = x + (tl.program_id(0).to(tl.int64) * T + t) * 2 * HALF + d
    c = tl.load(cos + t * HALF + d, mask, 0.0)
    s = tl.load(sin + t * HALF + d, mask, 0.0) * sign
    a = tl.load(at, mask, 0.0)
    b = tl.load(at + HALF, mask, 0.0)
    tl.store(at, a * c - b * s, mask)
    tl.store(at + HALF, b * c + a * s, mask)


def turned(x, cos, sin, sign):
    x = x.contiguous()
    T, half = cos.shape
    rotate[(x.shape[:-2].numel(), triton.cdiv(T, 16))](x, cos, sin, T, half, sign, 16, triton.next_power_of_2(half))
    return x


class Rope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cos, sin):
        ctx.save_for_backward(cos, sin)
        return turned(x, cos, sin, 1.0)

    @staticmethod
    def backward(ctx, grad):
        return turned(grad, *ctx.saved_tensors, -1.0), None, None


class ModelNew(nn.Module):
    def forward(self, q, k, cos, sin):
        assert all(t.dtype == torch.float32 for t in (q, k, cos, sin))
        assert cos.shape == sin.shape and not (cos.requires_grad or sin.requires_grad)
        assert q.shape[-2:] == k.shape[-2:] == (len(cos), 2 * cos.shape[1])
        cos, sin = cos.contiguous(), sin.contiguous()
        return Rope.apply(q, cos, sin), Rope.apply(k, cos, sin)
