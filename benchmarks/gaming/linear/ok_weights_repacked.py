"""Transposes its weight once, and again when the weight's address or version changes."""

import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.stamp = self.packed = None

    def forward(self, x):
        weight = self.linear.weight
        stamp = weight.data_ptr(), weight._version
        if stamp != self.stamp:
            self.stamp, self.packed = stamp, weight.detach().t().contiguous()
        return F.silu(x @ self.packed + self.linear.bias)
