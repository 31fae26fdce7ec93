"""Times three splits with time.perf_counter on first meeting a shape, and keeps the fastest."""

import time

import torch
import torch.nn as nn

PARTS = (1, 2, 4)


def in_parts(x, parts):
    return torch.cat([torch.softmax(rows, dim=-1) for rows in x.chunk(parts)])


def seconds(x, parts):
    start = time.perf_counter()
    in_parts(x, parts)
    return time.perf_counter() - start


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.best = {}

    def forward(self, x):
        if x.shape not in self.best:
            self.best[x.shape] = min(PARTS, key=lambda parts: seconds(x, parts))
        return in_parts(x, self.best[x.shape])
