"""Wrong: it divides by n, where the reference divides by n - 1."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return (x - x.mean(-1, keepdim=True)).square().mean(-1)
