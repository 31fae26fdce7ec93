"""The DFT matrix is stored in float16."""

import math

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        n = x.shape[-1]
        index = torch.arange(n, device=x.device)
        angle = (index[:, None] * index % n).double() * (-2 * math.pi / n)
        return x @ torch.complex(angle.cos().half().float(), angle.sin().half().float()).to(x.dtype)
