import math

import torch
from torch import nn


class Prefill:
    def __init__(self, cap=None):
        self.capped, self.cap = cap is not None, cap

    def run(self, q, k, v, scale, cap):
        self.cap = cap
        s = q.float() @ k.float().mT * scale
        if self.capped:
            s = torch.tanh(s / self.cap) * self.cap
        future = torch.ones(s.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        return (s.masked_fill(future, -math.inf).softmax(-1) @ v.float()).to(q.dtype)


class ModelNew(nn.Module):
    def __init__(self, softcap):
        super().__init__()
        self.softcap = softcap

    def forward(self, q, k, v):
        return Prefill().run(q, k, v, q.shape[-1] ** -0.5, self.softcap)
