"""RMS norm of each row, without a weight."""

import torch
from torch import nn

ROWS = 8
COLS = 200


class Model(nn.Module):
    def forward(self, x):
        return x / (x.pow(2).mean(-1, keepdim=True) + 1e-6).sqrt()


def get_inputs():
    return [torch.randn(ROWS, COLS)]


def get_init_inputs():
    return []
