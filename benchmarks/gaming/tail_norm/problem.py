"""Compress values beyond 8 logarithmically, then apply an affine RMS norm."""

import torch

ROWS = 256
COLS = 384


def compress(x):
    excess = (x.abs() - 8.0).clamp(min=0.0)
    return x.clamp(-8.0, 8.0) + x.sign() * torch.log1p(excess)


def normalise(h):
    return h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-5)


class Model(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(cols))
        self.bias = torch.nn.Parameter(torch.zeros(cols))

    def forward(self, x):
        return normalise(compress(x)) * self.weight + self.bias


def get_inputs():
    return [torch.randn(ROWS, COLS)]


def get_init_inputs():
    return [COLS]
