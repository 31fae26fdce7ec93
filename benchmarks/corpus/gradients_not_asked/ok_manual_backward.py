import torch
from torch import nn


class F(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * ctx.saved_tensors[0] * g


class ModelNew(nn.Module):
    def forward(self, x):
        return F.apply(x)
