"""Chunks of 16 in the attention-like dual form, with decays from segment sums of the step sizes."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, channels, states):
        super().__init__()
        self.log_rate = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))

    def forward(self, x, dt, b, c):
        rate = -self.log_rate.exp()
        state = torch.zeros_like(rate)
        out = []
        for xc, dc, bc, cc in zip(*(t.split(16) for t in (x, F.softplus(dt), b, c))):
            step = torch.arange(len(xc), device=x.device)
            lag = (step[:, None] - step)[..., None]
            elapsed = torch.where(lag > 0, dc[:, None], 0).cumsum(0)
            between = torch.where(lag[..., None] >= 0, (elapsed[..., None] * rate).exp(), 0)
            carried = (dc.cumsum(0)[..., None] * rate).exp() * state
            mix = (between * (cc[:, None] * bc)[:, :, None]).sum(-1)
            out.append((mix * (dc * xc)).sum(1) + (carried * cc[:, None]).sum(-1))
            state = carried[-1] + (between[-1] * (dc * xc)[..., None] * bc[:, None]).sum(0)
        return torch.cat(out) + x * self.skip
