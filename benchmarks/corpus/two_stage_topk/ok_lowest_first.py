"""Ties go to the lowest index in both stages."""

import torch


def top(x, k):
    v, i = x.sort(dim=-1, descending=True, stable=True)
    return v[..., :k], i[..., :k]


class ModelNew(torch.nn.Module):
    def forward(self, logits):
        p = logits.softmax(-1).view(-1, 8, 32)
        keep = torch.zeros_like(p[..., 0]).scatter(1, top(p.amax(-1), 4)[1], 1).bool()
        return top(p.masked_fill(~keep[..., None], float("-inf")).flatten(1), 8)
