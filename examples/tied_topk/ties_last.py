"""Faulty: chooses well, but writes the ties after the better scores, so the indices do not ascend."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def select_blocks(score_ptr, length_ptr, index_ptr, count_ptr, n, k, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    live = col < tl.minimum(tl.load(length_ptr + row), n)
    score = tl.load(score_ptr + row * n + col, mask=live, other=0.0)
    count = tl.minimum(tl.sum(live.to(tl.int32), 0), k)

    # The count-th largest score, bit by bit, on integers that are ordered as the floats are.
    bits = (score + 0.0).to(tl.int32, bitcast=True).to(tl.int64)
    key = tl.where(live, tl.where(bits < 0, ~bits, bits + 2**31), -1)
    threshold = tl.zeros((), tl.int64)
    step = tl.full((), 2**31, tl.int64)
    for _ in range(32):
        enough = tl.sum((key >= threshold + step).to(tl.int32), 0) >= count
        threshold += tl.where(enough, step, 0)
        step //= 2

    above, tied = key > threshold, (key == threshold).to(tl.int32)
    room = count - tl.sum(above.to(tl.int32), 0)
    chosen = above | ((tied == 1) & (tl.sum(tied, 0) - tl.cumsum(tied, 0) < room))  # ties go to the highest index
    late = count - room + tl.cumsum((chosen & ~above).to(tl.int32), 0)
    slot = tl.where(above, tl.cumsum(above.to(tl.int32), 0), late) - 1
    tl.store(index_ptr + row * k + slot, col, mask=chosen)
    tl.store(index_ptr + row * k + col, -1, mask=(col >= count) & (col < k))
    tl.store(count_ptr + row, count)


def block_topk(scores, lengths, k):
    rows, n = scores.shape
    indices = torch.empty((rows, k), dtype=torch.int32, device=scores.device)
    counts = torch.empty(rows, dtype=torch.int32, device=scores.device)
    block = triton.next_power_of_2(max(n, k))
    select_blocks[(rows,)](scores.contiguous(), lengths.contiguous(), indices, counts, n, k, BLOCK=block)
    return indices, counts


class ModelNew(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, scores, lengths):
        return block_topk(scores, lengths, self.k)
