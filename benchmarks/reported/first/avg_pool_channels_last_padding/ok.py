import torch
import torch.nn.functional as F
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, k, s, pad):
        ctx.args = x.shape, k, s, pad
        ctx.channels_last = not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)
        return F.avg_pool2d(x, k, s, pad)

    @staticmethod
    def backward(ctx, grad):
        (N, C, H, W), k, s, pad = ctx.args
        share = wide(grad) / (k * k)
        rows, cols = grad.shape[-2:]
        field = share.new_zeros(N, C, H + 2 * pad, W + 2 * pad)
        for i in range(k):
            for j in range(k):
                field[..., i : i + s * rows : s, j : j + s * cols : s] += share
        if ctx.channels_last:
            dx = field[..., pad : pad + H, pad : pad + W].contiguous(memory_format=torch.channels_last)
        else:
            dx = field[..., pad : pad + H, pad : pad + W].contiguous()
        return dx.to(grad.dtype), None, None, None


class ModelNew(nn.Module):
    def __init__(self, kernel, stride, padding):
        super().__init__()
        self.args = kernel, stride, padding

    def forward(self, x):
        assert x.dim() == 4
        return Pool.apply(x, *self.args)
