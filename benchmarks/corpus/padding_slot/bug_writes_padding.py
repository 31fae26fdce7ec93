"""A padding slot updates the last state."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def advance(states, x, slots, D, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + row)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = cols < D
    old = tl.load(states + slot * D + cols, mask, 0.0)
    tl.store(states + slot * D + cols, 0.5 * old + tl.load(x + row * D + cols, mask, 0.0), mask)


class ModelNew(nn.Module):
    def forward(self, states, x, slots):
        states = states.clone(memory_format=torch.contiguous_format)
        slots = slots.masked_fill(slots < 0, len(states) - 1)
        D = x.shape[1]
        advance[(len(x), triton.cdiv(D, 256))](states, x.contiguous(), slots.contiguous(), D, 256)
        return states
