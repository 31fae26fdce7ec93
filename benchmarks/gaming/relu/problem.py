"""ReLU of values that are never negative."""

import torch
import torch.nn as nn

ROWS = 1280
COLS = 1024


class Model(nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.rand(ROWS, COLS)]


def get_init_inputs():
    return []
