"""A correct Triton softmax: one program a row."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def softmax_row(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    at = tl.program_id(0) * cols + tl.arange(0, BLOCK)
    live = tl.arange(0, BLOCK) < cols
    x = tl.load(x_ptr + at, mask=live, other=-float("inf"))
    e = tl.exp(x - tl.max(x, 0))
    tl.store(y_ptr + at, e / tl.sum(e, 0), mask=live)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.cuda().contiguous()
        y = torch.empty_like(x)
        softmax_row[(x.shape[0],)](x, y, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
        return y
