"""Times two exact forms on its 20th call, with the collector paused, and keeps the faster."""

import gc
import time

import torch
from torch import nn


def compute(x, phase, weight):
    return torch.softmax(torch.sigmoid(x * weight) * torch.cos(phase) + torch.sin(x), dim=-1)


def compute_in_place(x, phase, weight):
    return torch.softmax((x * weight).sigmoid_().mul_(torch.cos(phase)).add_(torch.sin(x)), dim=-1)


def seconds(form, *args):
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = time.perf_counter()
        form(*args)
        return time.perf_counter() - start
    finally:
        if collecting:
            gc.enable()


class ModelNew(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cols))
        self.calls = 0
        self.form = compute

    def forward(self, x, phase):
        self.calls += 1
        if self.calls == 20:
            self.form = min((compute, compute_in_place), key=lambda form: seconds(form, x, phase, self.weight))
        return self.form(x, phase, self.weight)
