import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rotate(x, cos, sin, out, T, H, HALF, cut1, cut2, NEOX: tl.constexpr, BH: tl.constexpr, BD: tl.constexpr):
    token = tl.program_id(0).to(tl.int64)
    h = tl.arange(0, BH)[:, None]
    d = tl.arange(0, BD)[None, :]
    axis = (d >= cut1).to(tl.int64) + (d >= cut2).to(tl.int64)
    c = tl.load(cos + (axis * T + token) * HALF + d, d < HALF, 0.0)
    s = tl.load(sin + (axis * T + token) * HALF + d, d < HALF, 0.0)
    head = (token * H + h) * 2 * HALF
    if NEOX:
        first = head + d
        second = first + HALF
    else:
        first = head + 2 * d
        second = first + 1
    mask = (h < H) & (d < HALF)
    a = tl.load(x + first, mask, 0.0)
    b = tl.load(x + second, mask, 0.0)
    tl.store(out + first, a * c - b * s, mask)
    tl.store(out + second, b * c + a * s, mask)


class ModelNew(nn.Module):
    def __init__(self, time_section, height_section, is_neox):
        super().__init__()
        self.cuts, self.is_neox = (time_section, time_section + height_section), is_neox

    def forward(self, x, cos, sin):
        T, H, D = x.shape
        assert x.dtype == cos.dtype == sin.dtype == torch.float32
        assert D % 2 == 0 and cos.shape == sin.shape == (3, T, D // 2)
        out = x.new_empty(T, H, D)
        tiles = triton.next_power_of_2(H), triton.next_power_of_2(D // 2)
        rotate[(T,)](
            x.contiguous(), cos.contiguous(), sin.contiguous(), out, T, H, D // 2, *self.cuts, self.is_neox, *tiles
        )
        return out
