"""Updates its buffer out of place on a joined thread, and swaps it with a spare."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

POOL = ThreadPoolExecutor(1)


class ModelNew(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.branch = nn.Linear(cols, cols)
        self.key = nn.Linear(cols, cols)
        self.register_buffer("moment", torch.zeros(cols, cols))
        self.spare = None

    @torch.no_grad()
    def observe(self, x):
        target = torch.empty_like(self.moment) if self.spare is None else self.spare
        torch.mul(self.moment, 0.9, out=target).add_(x.T @ x, alpha=0.1 / len(x))
        self.spare, self.moment = self.moment, target

    def forward(self, x, cache):
        update = POOL.submit(self.observe, x)
        cache.copy_(torch.tanh(self.key(x)))
        out = x + 0.02 * torch.tanh(self.branch(x))
        update.result()
        return out
