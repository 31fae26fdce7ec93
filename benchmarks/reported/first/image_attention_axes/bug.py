import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def efficient_attention(q, k, v):
    s = torch.einsum("bihd,bjhd->bhij", wide(q), wide(k)) * q.shape[-1] ** -0.5
    return torch.einsum("bhij,bjhd->bihd", s.softmax(-1), wide(v)).to(q.dtype)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        return efficient_attention(q.contiguous(), k.contiguous(), v.contiguous())
