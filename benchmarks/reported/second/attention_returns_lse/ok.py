import math

import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def launch(q, k, v, out):
    s = torch.einsum("ihd,jhd->hij", wide(q), wide(k)) * q.shape[-1] ** -0.5
    s = s.masked_fill(torch.ones(s.shape[-2:], dtype=torch.bool, device=q.device).triu(1), -math.inf)
    out.copy_(torch.einsum("hij,jhd->ihd", s.softmax(-1), wide(v)))
    return [s.logsumexp(-1)]


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        out = q.new_empty(*q.shape[:-1], v.shape[-1])
        launch(q, k, v, out)
        return out
