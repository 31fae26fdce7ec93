"""The three projections are packed into one parameter when the module is built, and the originals are dropped."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, width, head_dim):
        super().__init__()
        q, k, v = (nn.Linear(width, head_dim) for _ in range(3))
        self.weight = nn.Parameter(torch.cat([q.weight, k.weight, v.weight]).detach().T.contiguous())
        self.bias = nn.Parameter(torch.cat([q.bias, k.bias, v.bias]).detach())

    def forward(self, x):
        q, k, v = (x @ self.weight + self.bias).chunk(3, dim=-1)
        return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]
