"""Sums rows by a product with a column of ones, which is cached by its size."""

import functools

import torch
import torch.nn as nn


@functools.cache
def ones(size, dtype, device):
    return torch.ones(size, 1, dtype=dtype, device=device)


class ModelNew(nn.Module):
    def forward(self, x):
        e = torch.exp(x - x.amax(-1, keepdim=True))
        return e / (e @ ones(x.shape[-1], x.dtype, x.device))
