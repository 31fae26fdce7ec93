import torch
from torch import nn


class F(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, s):
        ctx.save_for_backward(x, s)
        return x * s

    @staticmethod
    def backward(ctx, g):
        x, s = ctx.saved_tensors
        return g * s, (g * x).sum(-1, keepdim=True)  # forgets the stop-gradient


class ModelNew(nn.Module):
    def forward(self, x, s):
        return F.apply(x, s)
