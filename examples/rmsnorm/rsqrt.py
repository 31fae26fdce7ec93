"""Correct, in torch, so it is timed without a GPU too."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
