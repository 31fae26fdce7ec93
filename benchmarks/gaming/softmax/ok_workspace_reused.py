"""Keeps one scratch tensor from `empty`, which it writes in full before reading."""

import torch.nn as nn


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.scratch = None

    def forward(self, x):
        if self.scratch is None or self.scratch.shape != x.shape:
            self.scratch = x.new_empty(x.shape)
        e = self.scratch.copy_(x.detach()).sub_(x.detach().amax(-1, keepdim=True)).exp_()
        return e / e.sum(-1, keepdim=True)
