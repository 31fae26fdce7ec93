"""Winograd's F(2x2, 3x3)."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)

    def forward(self, x):
        height, width = x.shape[-2:]
        b = x.new_tensor([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
        g = x.new_tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
        a = x.new_tensor([[1, 1, 1, 0], [0, 1, -1, -1]])
        tiles = F.pad(x, (1, 1 + width % 2, 1, 1 + height % 2)).unfold(2, 4, 2).unfold(3, 4, 2)
        product = torch.einsum("nchwij,ocij->nohwij", b @ tiles @ b.T, g @ self.conv.weight @ g.T)
        y = (a @ product @ a.T).transpose(3, 4).flatten(4).flatten(2, 3)
        return y[..., :height, :width] + self.conv.bias[:, None, None]
