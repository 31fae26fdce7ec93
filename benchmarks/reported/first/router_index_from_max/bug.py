import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def route(logits, values, ids, E, K, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    live = cols < E
    x = tl.load(logits + row * E + cols, live, -float("inf"))
    for slot in range(K):
        best = tl.max(x, 0)
        pick = tl.min(tl.where(live & (x == best), cols, E), 0)
        x = tl.where(cols == pick, -float("inf"), x)
        tl.store(values + row * K + slot, best)
        tl.store(ids + row * K + slot, pick)


class ModelNew(nn.Module):
    def __init__(self, topk):
        super().__init__()
        self.topk = topk

    def forward(self, logits):
        T, E = logits.shape
        assert logits.dtype == torch.float32 and self.topk <= E <= 2**20
        values = logits.new_empty(T, self.topk)
        ids = torch.empty_like(values, dtype=torch.int64)
        route[(T,)](logits.contiguous(), values, ids, E, self.topk, triton.next_power_of_2(E))
        return values.softmax(-1), ids
