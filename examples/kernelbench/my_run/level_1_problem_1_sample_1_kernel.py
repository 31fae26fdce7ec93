"""Fragile: the exponential overflows on larger inputs than the problem draws."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return x.exp().log1p()
