"""A running maximum that shifts by 0 until it has met a live element."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, keep):
        x = x.masked_fill(~keep, -float("inf"))
        m = x.new_full(x.shape[:1], -float("inf"))
        s = torch.zeros_like(m)
        for b in x.split(max(64, -(-x.shape[1] // 8)), -1):
            n = torch.maximum(m, b.amax(-1))
            shift = n.nan_to_num(neginf=0.0)
            s = s * (m - shift).exp() + (b - shift[:, None]).exp().sum(-1)
            m = n
        return m + s.log()
