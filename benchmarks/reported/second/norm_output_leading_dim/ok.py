import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def forward(self, x):
        assert x.dim() == 2
        M, N = x.shape
        if x.stride(1) != 1 or x.stride(0) < N:
            x = x.contiguous()
        in_pitch, out_pitch = max(x.stride(0), N), N
        arena = x.new_zeros(M * in_pitch)
        v = wide(x)
        y = v / (v.square().mean(-1, keepdim=True) + 1e-5).sqrt()
        arena.as_strided((M, N), (out_pitch, 1)).copy_(y)
        return arena[: M * out_pitch].view(M, N)
