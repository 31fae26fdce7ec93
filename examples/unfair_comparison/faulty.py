"""Faulty: the scores are scaled by the model's width, not by the head's."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.merge = nn.Linear(width, width)
        self.split = nn.Linear(width, 3 * width)
        self.gain = nn.Parameter(torch.ones(width))
        self.shift = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        normed = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * self.gain + self.shift
        q, k, v = (part.unflatten(-1, (self.heads, -1)) for part in self.split(normed).chunk(3, -1))
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * x.shape[-1] ** -0.5
        return self.merge(torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v).flatten(2))


def get_inputs():
    torch.manual_seed(1234)
    return [torch.randn(2, 24, 64, device="cuda")]


def get_init_inputs():
    return [64, 4]
