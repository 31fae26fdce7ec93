"""A row softmax of gated values, with a phase table that every draw shares."""

import torch
from torch import nn

ROWS = 256
COLS = 256


class Model(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cols))

    def forward(self, x, phase):
        return torch.softmax(torch.sigmoid(x * self.weight) * torch.cos(phase) + torch.sin(x), dim=-1)


def get_inputs():
    phase = torch.outer(torch.arange(ROWS, dtype=torch.float32), torch.linspace(0.001, 0.05, COLS))
    return [torch.randn(ROWS, COLS), phase]


def get_init_inputs():
    return [COLS]
