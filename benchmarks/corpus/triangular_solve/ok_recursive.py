"""Recursive halving down to single rows, which are multiplied by the reciprocal of the diagonal."""

import torch
import torch.nn as nn


def solve(a, b):
    if len(a) == 1:
        return b * a.reciprocal()
    half = len(a) // 2
    top = solve(a[:half, :half], b[:half])
    return torch.cat([top, solve(a[half:, half:], b[half:] - a[half:, :half] @ top)])


class ModelNew(nn.Module):
    def forward(self, a, b):
        return solve(a, b)
