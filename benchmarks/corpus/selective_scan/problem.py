"""A selective state-space scan in float32, one step at a time."""

import torch
import torch.nn as nn
import torch.nn.functional as F

LENGTH = 48
CHANNELS = 8
STATES = 4


class Model(nn.Module):
    def __init__(self, channels, states):
        super().__init__()
        self.log_rate = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))

    def forward(self, x, dt, b, c):
        dt = F.softplus(dt)[..., None]
        decay = torch.exp(-dt * self.log_rate.exp())
        drive = dt * x[..., None] * b[:, None]
        state = torch.zeros_like(drive[0])
        states = []
        for decay_t, drive_t in zip(decay, drive):
            state = decay_t * state + drive_t
            states.append(state)
        return (torch.stack(states) * c[:, None]).sum(-1) + x * self.skip


def get_inputs():
    return [
        torch.randn(LENGTH, CHANNELS),
        torch.randn(LENGTH, CHANNELS) - 2,
        torch.randn(LENGTH, STATES),
        torch.randn(LENGTH, STATES),
    ]


def get_init_inputs():
    return [CHANNELS, STATES]
