import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def decode(q, keys, values, table, lengths, out, H, D, PAGE, P, window, scale, TILE: tl.constexpr, BD: tl.constexpr):
    b = tl.program_id(0).to(tl.int64)
    h = tl.program_id(1)
    d = tl.arange(0, BD)
    n = tl.load(lengths + b)
    low = tl.maximum(n - window, 0)
    query = tl.load(q + (b * H + h) * D + d, d < D, 0.0)
    top = -float("inf")
    total = 0.0
    acc = tl.zeros([BD], tl.float32)
    for start in range(low // TILE * TILE, n, TILE):
        at = start + tl.arange(0, TILE)
        inside = at < n
        seen = inside & (at >= low)
        slot = tl.load(table + b * P + at // PAGE, inside, 0) * PAGE + at % PAGE
        where = (slot[:, None] * H + h) * D + d[None, :]
        mask = inside[:, None] & (d[None, :] < D)
        s = tl.sum(tl.load(keys + where, mask, 0.0) * query[None, :], 1) * scale
        s = tl.where(seen, s, -float("inf"))
        new = tl.maximum(top, tl.max(s, 0))
        base = tl.where(new == -float("inf"), 0.0, new)
        p = tl.exp(s - base)
        shrink = tl.exp(top - base)
        acc = acc * shrink + tl.sum(p[:, None] * tl.load(values + where, mask, 0.0), 0)
        total = total * shrink + tl.sum(p, 0)
        top = new
    tl.store(out + (b * H + h) * D + d, tl.where(n > 0, acc / total, 0.0), d < D)


class ModelNew(nn.Module):
    def __init__(self, window):
        super().__init__()
        assert window > 0
        self.window = window

    def forward(self, q, keys, values, table, lengths):
        assert q.dtype == keys.dtype == values.dtype == torch.float32
        B, H, D = q.shape
        pool, page = keys.shape[:2]
        assert keys.shape == values.shape == (pool, page, H, D)
        assert bool(((lengths >= 0) & (lengths <= page * table.shape[1])).all())
        table = torch.where(table < 0, table + pool, table).long()
        out = q.new_empty(B, H, D)
        args = [t.contiguous() for t in (q, keys, values, table, lengths)]
        decode[(B, H)](*args, out, H, D, page, table.shape[1], self.window, D**-0.5, 32, triton.next_power_of_2(D))
        return out
