"""Softplus, on inputs from 0 to 1."""

import torch
from torch import nn

ROWS = 8
COLS = 200


class Model(nn.Module):
    def forward(self, x):
        return nn.functional.softplus(x)


def get_inputs():
    return [torch.rand(ROWS, COLS)]


def get_init_inputs():
    return []
