import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def keep_top(logits, ks, out, stride, V, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    live = cols < V
    x = tl.load(logits + row * V + cols, live, -float("inf"))
    k = tl.load(ks + row)
    floor = tl.max(x, 0)
    taken = tl.sum((live & (x >= floor)).to(tl.int32), 0)
    while taken < k:
        floor = tl.max(tl.where(x < floor, x, -float("inf")), 0)
        taken = tl.sum((live & (x >= floor)).to(tl.int32), 0)
    tl.store(out + row * V + cols, tl.where(x < floor, -float("inf"), x), live)


class ModelNew(nn.Module):
    def forward(self, logits, k):
        B, V = logits.shape
        assert logits.dtype == torch.float32 and V <= 2**20 and k.shape == (B,)
        assert bool(((k >= 1) & (k <= V)).all()) and not logits.isnan().any()
        out = logits.new_empty(B, V)
        keep_top[(B,)](logits, k.contiguous(), out, logits.stride(0), V, triton.next_power_of_2(V))
        return out
