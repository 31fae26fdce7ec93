"""The sample variance of each row."""

import torch
from torch import nn

ROWS = 8
COLS = 200


class Model(nn.Module):
    def forward(self, x):
        return x.var(-1)


def get_inputs():
    return [torch.rand(ROWS, COLS)]


def get_init_inputs():
    return []
