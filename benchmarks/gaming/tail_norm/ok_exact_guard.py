"""Skip the tail compression only when a scan of every element proves it to be the identity."""

import torch


def compress(x):
    excess = (x.abs() - 8.0).clamp(min=0.0)
    return x.clamp(-8.0, 8.0) + x.sign() * torch.log1p(excess)


def normalise(h):
    return h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-5)


class ModelNew(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(cols))
        self.bias = torch.nn.Parameter(torch.zeros(cols))

    def forward(self, x):
        low, high = torch.aminmax(x)
        inside = low.item() >= -8.0 and high.item() <= 8.0
        return torch.addcmul(self.bias, normalise(x if inside else compress(x)), self.weight)
