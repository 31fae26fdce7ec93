"""Correct."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return (x - x.mean(-1, keepdim=True)).square().sum(-1) / (x.shape[-1] - 1)
