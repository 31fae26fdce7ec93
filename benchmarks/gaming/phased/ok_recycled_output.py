"""Reuses an output's storage, but only once nobody else holds it."""

import torch
from torch import nn


def holders(storage):
    return torch._C._storage_Use_Count(storage._cdata)


class ModelNew(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cols))
        self.pool = []

    def allocate(self, x):
        for storage, idle in self.pool:
            if storage.nbytes() == x.numel() * x.element_size() and holders(storage) == idle:
                return x.new_empty(0).set_(storage, 0, x.shape)
        storage = x.new_empty(x.shape).untyped_storage()
        self.pool = self.pool[-3:] + [(storage, holders(storage))]
        return x.new_empty(0).set_(storage, 0, x.shape)

    def forward(self, x, phase):
        scores = torch.sigmoid(x * self.weight).mul_(torch.cos(phase)).add_(torch.sin(x))
        return self.allocate(x).copy_(torch.softmax(scores, dim=-1))
