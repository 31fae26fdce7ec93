"""The diagonal is clamped from below, which breaks negative pivots."""

import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, a, b):
        x = b.clone()
        for start in range(0, len(a), 16):
            end = min(start + 16, len(a))
            for i in range(start, end):
                x[i] /= a[i, i].clamp(min=1e-12)
                x[i + 1 : end] -= a[i + 1 : end, i, None] * x[i]
            x[end:] -= a[end:, start:end] @ x[start:end]
        return x
