"""A depthwise convolution with the filter's impulse response."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.logit = nn.Parameter(torch.linspace(-4, 1, channels))

    def forward(self, x):
        channels, n = x.shape
        lag = torch.arange(n - 1, -1, -1, device=x.device)
        response = torch.sigmoid(self.logit)[:, None] * torch.exp(F.logsigmoid(-self.logit)[:, None] * lag)
        return F.conv1d(F.pad(x, (n - 1, 0))[None], response[:, None], groups=channels)[0]
