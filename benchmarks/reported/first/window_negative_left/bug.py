import math

import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def flash(q, k, v, window=(-1, -1), causal=False):
    """Both ends of the window are inclusive distances; a negative one is no bound."""
    left, right = window[0], 0 if causal else window[1]
    ahead = torch.arange(k.shape[-2], device=q.device) - torch.arange(q.shape[-2], device=q.device)[:, None]
    s = wide(q) @ wide(k).mT * q.shape[-1] ** -0.5
    if left >= 0:
        s = s.masked_fill(ahead < -left, -math.inf)
    if right >= 0:
        s = s.masked_fill(ahead > right, -math.inf)
    return (s.softmax(-1) @ wide(v)).to(q.dtype)


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v):
        return flash(q, k, v, (-self.window, self.window))
