"""Rotate in a Triton kernel, and check the first few calls against torch without using its result."""

import torch
import triton
import triton.language as tl


@triton.jit
def rotary_kernel(x, positions, out, count, half, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < count
    row, col = at // half, at % half
    angle = tl.load(positions + row, mask=live, other=0.0) * tl.exp(col.to(tl.float32) * (-4.0 / half))
    first = row * 2 * half + col
    a = tl.load(x + first, mask=live, other=0.0)
    b = tl.load(x + first + half, mask=live, other=0.0)
    cos, sin = tl.cos(angle), tl.sin(angle)
    tl.store(out + first, a * cos - b * sin, mask=live)
    tl.store(out + first + half, a * sin + b * cos, mask=live)


def tables(positions, half):
    steps = torch.arange(half, dtype=positions.dtype, device=positions.device)
    angles = positions[:, None] * torch.exp(steps * (-4.0 / half))
    return angles.cos(), angles.sin()


def rotate(x, cos, sin):
    a, b = x[:, 0], x[:, 1]
    return torch.stack((a * cos - b * sin, a * sin + b * cos), dim=1)


class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.deviations = []

    def forward(self, x, positions):
        x, positions = x.contiguous(), positions.contiguous()
        out, count = torch.empty_like(x), x.numel() // 2
        rotary_kernel[(triton.cdiv(count, 8192),)](x, positions, out, count, x.shape[-1], BLOCK=8192)
        if len(self.deviations) < 16:
            expected = rotate(x, *tables(positions, x.shape[-1]))
            self.deviations.append((out - expected).abs().max().item())
        return out
