"""The discrete Fourier transform of complex64 rows."""

import torch
import torch.nn as nn

ROWS = 6
LENGTH = 192


class Model(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x)


def get_inputs():
    return [torch.randn(ROWS, LENGTH, dtype=torch.complex64)]


def get_init_inputs():
    return []
