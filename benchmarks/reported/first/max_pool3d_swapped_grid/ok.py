import torch
import torch.nn.functional as F
from torch import nn


def launch_backward(grad, index, shape, rows, cols):
    covered = (..., slice(-(-rows // 8) * 8), slice(-(-cols // 32) * 32))
    dx = grad.new_zeros(shape).flatten(-3)
    return dx.scatter_add(-1, index[covered].flatten(-3), grad[covered].flatten(-3)).view(shape)


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out, index = F.max_pool3d(x, 2, return_indices=True)
        ctx.save_for_backward(index)
        ctx.shape = x.shape
        return out

    @staticmethod
    def backward(ctx, grad):
        rows, cols = grad.shape[-2:]
        return launch_backward(grad, ctx.saved_tensors[0], ctx.shape, rows, cols)


class ModelNew(nn.Module):
    def forward(self, x):
        return Pool.apply(x)
