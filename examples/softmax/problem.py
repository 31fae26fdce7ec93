"""Row softmax in float32."""

import torch
from torch import nn

ROWS = 16
COLS = 1000


class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=-1)


def get_inputs():
    return [torch.randn(ROWS, COLS)]


def get_init_inputs():
    return []
