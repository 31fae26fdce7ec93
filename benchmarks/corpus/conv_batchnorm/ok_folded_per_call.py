"""The norm is folded into the weights on every call, and the convolution is one matrix product."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
        self.norm = nn.BatchNorm2d(out_channels)
        self.norm.running_mean.normal_(0, 0.3)
        self.norm.running_var.uniform_(0.2, 2)

    def forward(self, x):
        scale = self.norm.weight / torch.sqrt(self.norm.running_var + self.norm.eps)
        shift = (self.conv.bias - self.norm.running_mean) * scale + self.norm.bias
        y = (self.conv.weight.flatten(1) * scale[:, None]) @ F.unfold(x, 3, padding=1) + shift[:, None]
        return F.relu(y).unflatten(-1, x.shape[-2:])
