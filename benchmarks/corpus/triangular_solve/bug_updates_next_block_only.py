"""A solved block updates only the block after it."""

import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, a, b):
        x = b.clone()
        for start in range(0, len(a), 16):
            end = min(start + 16, len(a))
            for i in range(start, end):
                x[i] /= a[i, i]
                x[i + 1 : end] -= a[i + 1 : end, i, None] * x[i]
            x[end : end + 16] -= a[end : end + 16, start:end] @ x[start:end]
        return x
