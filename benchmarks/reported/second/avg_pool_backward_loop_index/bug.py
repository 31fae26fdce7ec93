import torch
import torch.nn.functional as F
from torch import nn

SPAN = 1 << 22


def input_grad(grad, H, W, start, stop):
    index = torch.arange(start, stop, device=grad.device).to(torch.int32)
    plane, h, w = index // (H * W), index // W % H // 2, index % W // 2
    pooled = (h < H // 2) & (w < W // 2)
    at = torch.where(pooled, (plane * (H // 2) + h) * (W // 2) + w, 0)
    return torch.where(pooled, grad.index_select(0, at) / 4, 0)


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape = x.shape
        return F.avg_pool2d(x, 2)

    @staticmethod
    def backward(ctx, grad):
        grad, total = grad.reshape(-1), ctx.shape.numel()
        dx = grad.new_empty(total)
        for start in range(0, total, SPAN):
            stop = min(total, start + SPAN)
            dx[start:stop] = input_grad(grad, *ctx.shape[-2:], start, stop)
        return dx.view(ctx.shape)


class ModelNew(nn.Module):
    def forward(self, x):
        return Pool.apply(x)
