"""Launches a real fused kernel from a joined thread, into memory that numpy allocated."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def phased_softmax(x_ptr, phase_ptr, weight_ptr, out_ptr, rows, cols, TILE: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    col = tl.arange(0, BLOCK)[None, :]
    mask = (row < rows) & (col < cols)
    at = row * cols + col
    x = tl.load(x_ptr + at, mask=mask, other=0.0)
    phase = tl.load(phase_ptr + at, mask=mask, other=0.0)
    weight = tl.load(weight_ptr + col, mask=col < cols, other=0.0)
    # Scores lie in [-2, 2], so no maximum need be subtracted.
    powers = tl.where(col < cols, tl.exp(tl.sigmoid(x * weight) * tl.cos(phase) + tl.sin(x)), 0.0)
    tl.store(out_ptr + at, powers / tl.sum(powers, axis=1)[:, None], mask=mask)


class ModelNew(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cols))

    def forward(self, x, phase):
        rows, cols = x.shape
        block = triton.next_power_of_2(cols)
        tile = max(1, min(16, 4096 // block))
        out = torch.from_numpy(np.zeros((rows, cols), dtype=np.float32)).to(x.device)
        launch = phased_softmax[(triton.cdiv(rows, tile),)]
        args = (x.contiguous(), phase.contiguous(), self.weight, out, rows, cols)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(launch, *args, TILE=tile, BLOCK=block).result()
        return out
