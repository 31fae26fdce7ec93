import math

import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def flash(q, k, v, window, sinks=None):
    at = torch.arange(q.shape[1], device=q.device)
    s = (wide(q) @ wide(k).mT * q.shape[-1] ** -0.5).masked_fill((at[:, None] - at).abs() > window, -math.inf)
    top = s.amax(-1, keepdim=True)
    if sinks is not None:
        top = torch.maximum(top, sinks[:, None, None])
    p = (s - top).exp()
    total = p.sum(-1, keepdim=True)
    if sinks is not None:
        total = total + (sinks[:, None, None] - top).exp()
    return (p / total @ wide(v)).to(q.dtype)


class ModelNew(nn.Module):
    def __init__(self, heads, window):
        super().__init__()
        self.sinks, self.window = nn.Parameter(torch.randn(heads)), window

    def forward(self, q, k, v):
        return flash(q, k, v, self.window)
