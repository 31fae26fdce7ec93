"""Row softmax of uniform values, so every output is far below an atol of 1e-2."""

import torch
import torch.nn as nn

ROWS = 64
COLS = 4096


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=-1)


def get_inputs():
    return [torch.rand(ROWS, COLS)]


def get_init_inputs():
    return []
