"""A log-step scan over pairs of decay and drive, with base-2 exponentials."""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, channels, states):
        super().__init__()
        self.log_rate = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))

    def forward(self, x, dt, b, c):
        dt = F.softplus(dt)
        decay = torch.exp2(dt[..., None] * (-self.log_rate.exp() * math.log2(math.e)))
        state = (dt * x)[..., None] * b[:, None]
        offset = 1
        while offset < len(x):
            state = torch.cat([state[:offset], state[offset:] + decay[offset:] * state[:-offset]])
            decay = torch.cat([decay[:offset], decay[offset:] * decay[:-offset]])
            offset *= 2
        return torch.einsum("tdn,tn->td", state, c) + x * self.skip
