"""Rotate pairs of features by angles that follow from each row's position."""

import torch

ROWS = 384
HALF = 128


def tables(positions, half):
    steps = torch.arange(half, dtype=positions.dtype, device=positions.device)
    angles = positions[:, None] * torch.exp(steps * (-4.0 / half))
    return angles.cos(), angles.sin()


def rotate(x, cos, sin):
    a, b = x[:, 0], x[:, 1]
    return torch.stack((a * cos - b * sin, a * sin + b * cos), dim=1)


class Model(torch.nn.Module):
    def forward(self, x, positions):
        return rotate(x, *tables(positions, x.shape[-1]))


def get_inputs():
    return [torch.randn(ROWS, 2, HALF), torch.linspace(0.0, 6.0, ROWS)]


def get_init_inputs():
    return []
