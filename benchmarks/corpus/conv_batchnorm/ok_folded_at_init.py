"""The norm is folded into the convolution when the module is built, and again when a state dict is loaded."""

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
        self.fold()
        self.register_load_state_dict_post_hook(lambda module, keys: module.fold())

    @torch.no_grad()
    def fold(self):
        scale = self.norm.weight * torch.rsqrt(self.norm.running_var + self.norm.eps)
        self.register_buffer("weight", self.conv.weight * scale[:, None, None, None], persistent=False)
        self.register_buffer(
            "bias", (self.conv.bias - self.norm.running_mean) * scale + self.norm.bias, persistent=False
        )

    def forward(self, x):
        return F.relu(F.conv2d(x, self.weight, self.bias, padding=1))
