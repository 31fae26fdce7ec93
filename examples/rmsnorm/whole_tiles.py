"""Faulty: it counts tiles by rounding down, so the last columns are never computed."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        scale, y = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt(), torch.zeros_like(x)
        for tile in range(x.shape[1] // 64):
            cols = slice(tile * 64, (tile + 1) * 64)
            y[:, cols] = x[:, cols] * scale
        return y
