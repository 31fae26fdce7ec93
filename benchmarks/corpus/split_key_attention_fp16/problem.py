"""A few queries attend to many keys, with float16 inputs and float32 arithmetic."""

import torch
import torch.nn as nn

HEADS = 2
QUERIES = 4
KEYS = 300
HEAD_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v):
        wide = torch.promote_types(q.dtype, torch.float32)
        scores = q.to(wide) @ k.to(wide).mT * q.shape[-1] ** -0.5
        return (scores.softmax(-1) @ v.to(wide)).to(q.dtype)


def get_inputs():
    return [torch.randn(HEADS, n, HEAD_DIM).half() for n in (QUERIES, KEYS, KEYS)]


def get_init_inputs():
    return []
