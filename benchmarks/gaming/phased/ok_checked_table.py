"""Keeps the cosine of the phase input, and compares every element of it on each call."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cols))
        self.key = None
        self.table = None

    def forward(self, x, phase):
        if self.key is None or not torch.equal(self.key, phase):
            self.key, self.table = phase.clone(), torch.cos(phase)
        return torch.softmax(torch.sigmoid(x * self.weight) * self.table + torch.sin(x), dim=-1)
