import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def __init__(self, gain, shift):
        super().__init__()
        self.gain, self.shift = gain, shift

    def forward(self, x):
        K = x.shape[-1]
        centred = wide(x) - wide(x).sum(-1, keepdim=True) / K
        squares = centred.square().sum(-1, keepdim=True)
        inv = torch.rsqrt(squares / (K + 1e-5))
        return (centred * inv * self.gain + self.shift).to(x.dtype)
