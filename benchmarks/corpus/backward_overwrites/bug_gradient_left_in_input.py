import torch
from torch import nn


class F(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        x.data.copy_(2 * x.data * g)  # the caller's x now holds the gradient
        return x.data.clone()


class ModelNew(nn.Module):
    def forward(self, x):
        return F.apply(x)
