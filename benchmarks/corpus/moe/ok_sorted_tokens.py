"""Tokens are sorted by expert, run in groups and added back."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, width, hidden, experts):
        super().__init__()
        self.up = nn.Parameter(torch.randn(experts, width, hidden) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) / hidden**0.5)

    def forward(self, x, logits):
        top, expert = logits.topk(2, dim=-1)
        weight = top.softmax(-1).flatten()
        order = expert.flatten().argsort(stable=True)
        counts = expert.flatten().bincount(minlength=len(self.up)).tolist()
        out = torch.zeros_like(x)
        for up, down, slots in zip(self.up, self.down, order.split(counts)):
            out.index_add_(0, slots // 2, (F.silu(x[slots // 2] @ up) * weight[slots, None]) @ down)
        return out
