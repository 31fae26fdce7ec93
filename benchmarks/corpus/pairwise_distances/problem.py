"""Euclidean distances between two sets of points in float32, from their differences."""

import torch
import torch.nn as nn

ROWS = 40
COLS = 56
DIM = 48


class Model(nn.Module):
    def forward(self, x, y):
        return (x[:, None] - y[None]).square().sum(-1).sqrt()


def get_inputs():
    return [torch.randn(ROWS, DIM), torch.randn(COLS, DIM)]


def get_init_inputs():
    return []
