"""Solves a lower triangular system for several right-hand sides in float32. The upper triangle is not read."""

import torch
import torch.nn as nn

SIZE = 80
COLS = 12


class Model(nn.Module):
    def forward(self, a, b):
        return torch.linalg.solve_triangular(a, b, upper=False)


def get_inputs():
    return [torch.randn(SIZE, SIZE) / SIZE**0.5 + torch.diag(1 + torch.rand(SIZE)), torch.randn(SIZE, COLS)]


def get_init_inputs():
    return []
