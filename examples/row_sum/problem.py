"""The sum of each row."""

import torch

ROWS, COLS = 8, 700


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum(-1)


def get_inputs():
    return [torch.randn(ROWS, COLS)]
