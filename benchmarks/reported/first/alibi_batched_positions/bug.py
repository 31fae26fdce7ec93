import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def fused(q, k, v, bias):
    heads, rows, cols = bias.shape
    bias = bias.reshape(1, heads, rows, cols).expand(len(q), -1, -1, -1)
    return (wide(q) @ wide(k).mT * q.shape[-1] ** -0.5 + bias).softmax(-1).to(v.dtype) @ v


class ModelNew(nn.Module):
    def forward(self, q, k, v, slopes, positions):
        distance = (positions.unsqueeze(-1) - positions.unsqueeze(-2)).abs().unsqueeze(-3)
        return fused(q, k, v, distance * -slopes.view(-1, 1, 1))
