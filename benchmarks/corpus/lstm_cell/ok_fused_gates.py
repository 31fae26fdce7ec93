"""One product of the joined inputs and weights, then all gates in one kernel."""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def tanh(x):
    # The series keeps the relative accuracy that the exponential form loses near 0.
    e = tl.exp(-2 * tl.abs(x))
    far = (1 - e) / (1 + e)
    s = x * x
    near = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835)))))
    return tl.where(tl.abs(x) < 0.25, near, tl.where(x < 0, -far, far))


@triton.jit
def gates(z_ptr, c_ptr, h_out, c_out, total, hidden, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < total
    z = z_ptr + at // hidden * 4 * hidden + at % hidden
    write = tl.sigmoid(tl.load(z, mask=live, other=0.0))
    forget = tl.sigmoid(tl.load(z + hidden, mask=live, other=0.0))
    new = tanh(tl.load(z + 2 * hidden, mask=live, other=0.0))
    show = tl.sigmoid(tl.load(z + 3 * hidden, mask=live, other=0.0))
    c = forget * tl.load(c_ptr + at, mask=live, other=0.0) + write * new
    tl.store(c_out + at, c, mask=live)
    tl.store(h_out + at, show * tanh(c), mask=live)


class ModelNew(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.cell = nn.LSTMCell(width, hidden)

    def forward(self, x, h, c):
        cell, c = self.cell, c.contiguous()
        z = F.linear(torch.cat([x, h], 1), torch.cat([cell.weight_ih, cell.weight_hh], 1), cell.bias_ih + cell.bias_hh)
        h_out, c_out = torch.empty_like(c), torch.empty_like(c)
        gates[(triton.cdiv(c.numel(), 256),)](z.contiguous(), c, h_out, c_out, c.numel(), c.shape[1], BLOCK=256)
        return h_out, c_out
