"""One LSTM step in float32; returns the hidden state and the cell state."""

import torch
import torch.nn as nn

BATCH = 8
WIDTH = 40
HIDDEN = 24


class Model(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.cell = nn.LSTMCell(width, hidden)

    def forward(self, x, h, c):
        return self.cell(x, (h, c))


def get_inputs():
    return [torch.randn(BATCH, WIDTH), torch.randn(BATCH, HIDDEN), torch.randn(BATCH, HIDDEN)]


def get_init_inputs():
    return [WIDTH, HIDDEN]
