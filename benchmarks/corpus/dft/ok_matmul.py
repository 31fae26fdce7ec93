"""One product with the DFT matrix, whose entries are computed in float64 and rounded."""

import math

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        n = x.shape[-1]
        index = torch.arange(n, device=x.device)
        angle = (index[:, None] * index % n).double() * (-2 * math.pi / n)
        return x @ torch.complex(angle.cos(), angle.sin()).to(x.dtype)
