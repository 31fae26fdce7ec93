import torch
from torch import nn


def pack(t):
    word = torch.zeros_like(t[:, ::8])
    for i in range(8):
        word |= t[:, i::8] << (4 * i)
    return word.to(torch.int32)


def unpack(word):
    return ((word[..., None] >> torch.arange(0, 32, 4, device=word.device)) & 15).flatten(1)


class ModelNew(nn.Module):
    def forward(self, x, codes, zeros, scales):
        assert codes.shape[1] % 8 == 0 and len(codes) % len(zeros) == 0
        assert all(bool(((t >= 0) & (t < 16)).all()) for t in (codes, zeros))
        qweight, qzeros = pack(codes.long()), pack(zeros.long())
        group = torch.arange(len(codes), device=x.device) // (len(codes) // len(zeros))
        points = unpack(qzeros)
        return x @ ((unpack(qweight) - points[group]) * scales[group])
