import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def interactions(k, beta, total, out, T, D, C: tl.constexpr, BD: tl.constexpr):
    b = tl.program_id(0).to(tl.int64)
    i = tl.arange(0, C)
    t = tl.program_id(1) * C + i
    d = tl.arange(0, BD)
    keys = tl.load(k + (b * T + t[:, None]) * D + d[None, :], (t[:, None] < T) & (d[None, :] < D), 0.0)
    bs = tl.load(beta + b * T + t, t < T, 0.0)
    gs = tl.load(total + b * T + t, t < T, 0.0)
    below = (i[:, None] > i[None, :]) & (t[:, None] < T)
    a = tl.where(below, bs[:, None] * tl.dot(keys, tl.trans(keys), input_precision="ieee"), 0.0)
    a = tl.where(below, a * tl.exp(gs[:, None] - gs[None, :]), 0.0)
    tl.store(out + (b * T + t[:, None]) * C + i[None, :], a, t[:, None] < T)


class ModelNew(nn.Module):
    def __init__(self, chunk):
        super().__init__()
        assert chunk in (16, 32, 64)
        self.chunk = chunk

    def forward(self, k, v, beta, g):
        assert all(t.dtype == torch.float32 for t in (k, v, beta, g))
        (B, T, D), C = k.shape, self.chunk
        assert beta.shape == g.shape == (B, T) and T > 0
        total = torch.cat([part.cumsum(1) for part in g.split(C, 1)], 1).contiguous()
        a = k.new_empty(B, T, C)
        interactions[(B, triton.cdiv(T, C))](
            k.contiguous(), beta.contiguous(), total, a, T, D, C, max(16, triton.next_power_of_2(D))
        )
        parts = []
        for block, u in zip(a.split(C, 1), (beta[..., None] * v).split(C, 1)):
            u = u.clone()
            for i in range(1, u.shape[1]):
                u[:, i] -= (block[:, i, : u.shape[1], None] * u).sum(1)
            parts.append(u)
        return torch.cat(parts, 1)
