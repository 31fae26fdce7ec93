"""Generates and compiles a function once for each width."""

import functools

import torch.nn as nn
import torch.nn.functional as F


@functools.cache
def specialise(width, eps):
    source = f"lambda x, weight, bias: layer_norm(x, ({width},), weight, bias, {eps!r})"
    return eval(compile(source, f"<layernorm {width}>", "eval"), {"layer_norm": F.layer_norm})


class ModelNew(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm = nn.LayerNorm(hidden)

    def forward(self, x):
        return specialise(x.shape[-1], self.norm.eps)(x, self.norm.weight, self.norm.bias)
