"""A thread does half of the rows, and is joined."""

import threading

import torch
import torch.nn as nn


@torch.no_grad()
def fill(out, x):
    out.copy_(torch.softmax(x, dim=-1))


class ModelNew(nn.Module):
    def forward(self, x):
        out, half = x.new_empty(x.shape), len(x) // 2
        thread = threading.Thread(target=fill, args=(out[:half], x[:half]))
        thread.start()
        fill(out[half:], x[half:])
        thread.join()
        return out
