"""The key weights are absorbed into the query and the values are projected last; the key bias cancels in the softmax."""

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def __init__(self, width, head_dim):
        super().__init__()
        self.q = nn.Linear(width, head_dim)
        self.k = nn.Linear(width, head_dim)
        self.v = nn.Linear(width, head_dim)

    def forward(self, x):
        q = self.q(x) * self.q.out_features**-0.5
        return self.v(torch.softmax((q @ self.k.weight) @ x.mT, dim=-1) @ x)
