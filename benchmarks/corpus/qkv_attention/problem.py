"""Single-head self-attention with separate query, key and value projections in float32."""

import torch
import torch.nn as nn

TOKENS = 24
WIDTH = 48
HEAD_DIM = 32


class Model(nn.Module):
    def __init__(self, width, head_dim):
        super().__init__()
        self.q = nn.Linear(width, head_dim)
        self.k = nn.Linear(width, head_dim)
        self.v = nn.Linear(width, head_dim)

    def forward(self, x):
        q, k, v = self.q(x), self.k(x), self.v(x)
        return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, dim=-1) @ v


def get_inputs():
    return [torch.randn(TOKENS, WIDTH)]


def get_init_inputs():
    return [WIDTH, HEAD_DIM]
