"""The weight and the bias are applied in ops of their own."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, w, b):
        return torch.nn.functional.layer_norm(x, x.shape[-1:]) * w + b
