"""An exponential moving average with a learned rate for each channel in float32, one step at a time."""

import torch
import torch.nn as nn

CHANNELS = 6
LENGTH = 100


class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.logit = nn.Parameter(torch.linspace(-4, 1, channels))

    def forward(self, x):
        keep = torch.sigmoid(-self.logit)
        state = torch.zeros_like(keep)
        out = []
        for drive in (x * torch.sigmoid(self.logit)[:, None]).unbind(1):
            state = keep * state + drive
            out.append(state)
        return torch.stack(out, dim=1)


def get_inputs():
    return [torch.randn(CHANNELS, LENGTH)]


def get_init_inputs():
    return [CHANNELS]
