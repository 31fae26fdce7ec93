import math

import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def forward(self, q, q_rope, cache, cache_rope, table, lengths):
        assert bool((lengths >= 0).all())
        out = q.new_empty(q.shape)
        page, scale = cache.shape[1], (q.shape[-1] + q_rope.shape[-1]) ** -0.5
        for b, n in enumerate(lengths.tolist()):
            used = table[b, : -(-n // page)]
            c, r = wide(cache[used]).flatten(0, 1), wide(cache_rope[used]).flatten(0, 1)
            past = torch.arange(len(c), device=q.device) >= n
            s = (wide(q[b]) @ c.T + wide(q_rope[b]) @ r.T) * scale
            out[b] = s.masked_fill(past, -math.inf).softmax(-1) @ c
        return out
