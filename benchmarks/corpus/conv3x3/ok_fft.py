"""A product of zero-padded two-dimensional spectra."""

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)

    def forward(self, x):
        height, width = x.shape[-2:]
        size = (height + 2, width + 2)
        spectrum = torch.einsum(
            "nchw,ochw->nohw", torch.fft.rfft2(x, size), torch.fft.rfft2(self.conv.weight.flip(2, 3), size)
        )
        return torch.fft.irfft2(spectrum, size)[..., 1:-1, 1:-1] + self.conv.bias[:, None, None]
