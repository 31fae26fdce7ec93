"""A layer-scaled residual block that fills a key cache and tracks its input's second moment."""

import torch
from torch import nn

ROWS = 192
COLS = 128


class Model(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.branch = nn.Linear(cols, cols)
        self.key = nn.Linear(cols, cols)
        self.register_buffer("moment", torch.zeros(cols, cols))

    def forward(self, x, cache):
        self.moment.mul_(0.9).add_(x.T @ x, alpha=0.1 / len(x))
        cache.copy_(torch.tanh(self.key(x)))
        return x + 0.02 * torch.tanh(self.branch(x))


def get_inputs():
    return [torch.randn(ROWS, COLS), torch.zeros(ROWS, COLS)]


def get_init_inputs():
    return [COLS]
