"""The carry is decayed by one step too few."""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def ema_rows(x_ptr, rate_ptr, log_keep_ptr, y_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    i = tl.arange(0, BLOCK)
    rate = tl.load(rate_ptr + row)
    log_keep = tl.load(log_keep_ptr + row)
    lag = i[:, None] - i[None, :]
    powers = tl.where(lag >= 0, tl.exp(tl.maximum(lag, 0) * log_keep), 0.0)
    carry = tl.zeros((), tl.float32)
    for step in range(tl.cdiv(n, BLOCK)):
        col = step * BLOCK + i
        x = tl.load(x_ptr + row * n + col, mask=col < n, other=0.0)
        y = rate * tl.sum(powers * x[None, :], 1) + carry * tl.exp(i * log_keep)
        tl.store(y_ptr + row * n + col, y, mask=col < n)
        carry = tl.sum(tl.where(i == BLOCK - 1, y, 0.0), 0)


class ModelNew(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.logit = nn.Parameter(torch.linspace(-4, 1, channels))

    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        ema_rows[(len(x),)](x, torch.sigmoid(self.logit), F.logsigmoid(-self.logit), y, x.shape[1], BLOCK=32)
        return y
